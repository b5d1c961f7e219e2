use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::json;

use super::*;

const LIMITS: Limits = Limits { soft_limit_ms: 60_000, hard_limit_ms: 1_200_000 };

#[derive(Default)]
struct World {
    seconds: AtomicU64,
    clock_reads: AtomicU64,
    refusal: Mutex<Option<ErrorKind>>,
    /// Each renewal's holder and thread.
    renewals: Mutex<Vec<(String, std::thread::ThreadId)>>,
}

impl Endpoint for World {
    fn call(&self, request: &Request) -> Result<Value> {
        let Request::Renew { holder } = request else { panic!("{request:?} is no renewal") };
        lock(&self.renewals).push((holder.clone(), std::thread::current().id()));
        lock(&self.refusal).map_or(Ok(json!(LIMITS)), |kind| Err(kind.because("no")))
    }
}

impl World {
    fn new() -> (Arc<Self>, Arc<Renewer>) {
        let world = Arc::new(Self::default());
        let read = world.clone();
        let clock = move || {
            read.clock_reads.fetch_add(1, SeqCst);
            Duration::from_secs(read.seconds.load(SeqCst))
        };
        (world.clone(), Renewer::new(world, Box::new(clock)))
    }

    /// Sets the clock, and waits until the thread has made a whole tick by it, or has ended.
    fn at(&self, seconds: u64, renewer: &Arc<Renewer>) {
        self.seconds.store(seconds, SeqCst);
        let leases = lock(&renewer.roll).leases.len() as u64;
        // A tick reads the clock once, and at most twice more for each lease.
        let enough = self.clock_reads.load(SeqCst) + 2 * (1 + 2 * leases) + 1;
        while self.clock_reads.load(SeqCst) < enough && runs(renewer) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn runs(renewer: &Renewer) -> bool {
    lock(&renewer.roll).busy_at.is_some()
}

fn confirmed(renewer: &Arc<Renewer>) -> Arc<Lease> {
    let lease = renewer.lease();
    lease.renewing(|| Ok(((), LIMITS))).unwrap();
    lease
}

#[test]
fn clients_of_one_endpoint_and_token_share_a_renewer() {
    let shared = |url: &str, token: &str| {
        let identity = Identity::Service { urls: vec![url.into()], token: token.into() };
        Renewer::shared(identity, Arc::new(World::default()))
    };
    let first = shared("a", "x");
    assert!(Arc::ptr_eq(&first, &shared("a", "x")));
    assert!(!Arc::ptr_eq(&first, &shared("a", "y")) && !Arc::ptr_eq(&first, &shared("b", "x")));
}

#[test]
fn one_thread_renews_every_lease_once_in_a_third_of_the_soft_limit() {
    let (world, renewer) = World::new();
    let leases = [(); 3].map(|()| confirmed(&renewer));
    world.at(19, &renewer);
    assert_eq!(lock(&world.renewals).len(), 0);
    world.at(20, &renewer);
    let (mut holders, mut threads): (Vec<_>, Vec<_>) =
        lock(&world.renewals).iter().cloned().unzip();
    let mut expected = leases.each_ref().map(|lease| lease.holder.clone());
    holders.sort();
    expected.sort();
    threads.dedup();
    assert_eq!((holders, threads.len()), (expected.to_vec(), 1));
}

#[test]
fn the_thread_starts_with_the_first_file_and_ends_after_a_minute_with_none() {
    let (world, renewer) = World::new();
    let refused = renewer.lease();
    refused.renewing::<()>(|| Err(ErrorKind::Held.because("no"))).unwrap_err();
    assert!(!runs(&renewer));
    drop(confirmed(&renewer));
    world.at(0, &renewer);
    world.at(59, &renewer);
    assert!(runs(&renewer));
    world.at(60, &renewer);
    assert!(!runs(&renewer));

    let again = confirmed(&renewer);
    world.at(80, &renewer);
    assert_eq!(lock(&world.renewals)[0].0, again.holder);
}

#[test]
fn writes_fail_past_the_hard_limit_and_go_on_if_the_lease_proves_alive() {
    let (world, renewer) = World::new();
    *lock(&world.refusal) = Some(ErrorKind::Unavailable);
    let lease = confirmed(&renewer);
    world.at(1199, &renewer);
    lease.check().unwrap();
    world.at(1200, &renewer);
    assert_eq!(lease.check().unwrap_err().kind(), ErrorKind::Lost);
    *lock(&world.refusal) = None;
    world.at(1201, &renewer);
    lease.check().unwrap();
}

#[test]
fn writes_fail_as_soon_as_a_renewal_finds_the_lease_gone() {
    let (world, renewer) = World::new();
    *lock(&world.refusal) = Some(ErrorKind::Lost);
    let lease = confirmed(&renewer);
    world.at(20, &renewer);
    assert_eq!(lease.check().unwrap_err().kind(), ErrorKind::Lost);
}
