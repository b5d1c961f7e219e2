//! Flink jobs that share a checkpoint root. They checkpoint, fail, stall, crash and are restored with
//! and without a claim, between any two steps of a sweep, and the sweep crashes too.
//!
//! At every step, each `_metadata` that is in place must have all its files, and so must each live job.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use lakesweep::catalog::Catalog;
use lakesweep::report::{Outcome, Status};
use lakesweep::sweep::{self, Control, Options};
use uuid::Uuid;

use crate::metadata::{Piece, Stream, metadata};
use crate::support::{Backend, HOUR, Lake, MINUTE};
use crate::{Crash, seeds};

const STEPS: usize = 70;
const MIN_AGE: i64 = 3 * HOUR;

#[test]
fn no_checkpoint_loses_a_file_and_all_garbage_goes() {
    let (seeds, mut swept) = (seeds(40), BTreeMap::new());
    for seed in seeds.clone() {
        let outcome = panic::catch_unwind(|| simulate(seed));
        let reasons = outcome.unwrap_or_else(|_| panic!("seed {seed} broke an invariant"));
        reasons.into_iter().for_each(|(reason, count)| *swept.entry(reason).or_insert(0) += count);
    }
    println!("seeds {seeds:?}: {swept:#?}");
    for reason in ["job_ended", "checkpoint_expired", "incomplete_checkpoint", "unused_upload"] {
        assert!(
            seeds.end - seeds.start < 20 || swept.contains_key(reason),
            "{reason} never came up"
        );
    }
}

/// Returns how many files were swept for each reason.
fn simulate(seed: u64) -> BTreeMap<String, u64> {
    let world = Mutex::new(Root::new(seed));
    for _ in 0..STEPS {
        let mut root = world.lock().unwrap();
        if root.random.u32(..100) < 15 {
            drop(root);
            sweep_among_jobs(&world);
        } else {
            root.act();
        }
    }
    world.lock().unwrap().calm_down();
    for _ in 0..3 {
        world.lock().unwrap().pass(12 * HOUR);
        assert_eq!(sweep_among_jobs(&world), Some(Status::Done));
    }
    let root = world.into_inner().unwrap();
    root.expect_no_garbage();
    root.swept
}

/// Returns the status, unless the sweep crashed.
fn sweep_among_jobs(world: &Mutex<Root>) -> Option<Status> {
    world.lock().unwrap().pass(0);
    let config = world.lock().unwrap().lake.config();
    let (mut catalog, this_thread) =
        (Catalog::open(&config.catalog).unwrap(), thread::current().id());
    let stop = || {
        if thread::current().id() == this_thread {
            let mut root = world.lock().unwrap();
            root.audit();
            match root.random.u32(..100) {
                _ if root.is_calm => {}
                0 => {
                    drop(root);
                    panic::resume_unwind(Box::new(Crash));
                }
                1..15 => root.run_a_job(),
                _ => {}
            }
        }
        false
    };
    let control = Control { stop: &stop, ..Control::default() };
    let sweep = || sweep::sweep(&mut catalog, &config, Options::default(), control).unwrap();
    let report = match panic::catch_unwind(AssertUnwindSafe(sweep)) {
        Err(cause) if !cause.is::<Crash>() => panic::resume_unwind(cause),
        ended => ended.ok(),
    };
    let mut root = world.lock().unwrap();
    root.audit();
    let report = report?;
    let findings = report.passes.iter().flat_map(|pass| &pass.findings);
    for finding in findings.filter(|finding| finding.outcome == Outcome::Quarantined) {
        *root.swept.entry(finding.reason.clone()).or_default() += finding.amount.count;
    }
    Some(report.status)
}

struct Job {
    folder: PathBuf,
    /// Whether it works on its files in place and names them only later, as ForSt does.
    writes_ahead: bool,
    last_checkpoint: u64,
    /// The files that its next checkpoint may name.
    files: Vec<PathBuf>,
    /// The checkpoint that it removes once it has completed another.
    owned: Option<PathBuf>,
    /// Until its first checkpoint, the time at which it was restored.
    restored_at: Option<i64>,
}

struct Root {
    random: Rng,
    now: i64,
    live: Vec<Job>,
    dead: Vec<PathBuf>,
    retired: Vec<String>,
    /// Each checkpoint that Flink has not removed, with its id and its files.
    checkpoints: BTreeMap<PathBuf, (u64, Vec<PathBuf>)>,
    all_files: Vec<PathBuf>,
    is_calm: bool,
    swept: BTreeMap<String, u64>,
    lake: Lake,
}

impl Root {
    fn new(seed: u64) -> Self {
        let (live, dead, retired, checkpoints, all_files, is_calm, swept) = Default::default();
        let (random, now, lake) =
            (Rng::with_seed(seed), 1_800_000_000_000, Lake::new(Backend::Sqlite));
        let mut root =
            Self { random, now, live, dead, retired, checkpoints, all_files, is_calm, swept, lake };
        root.pass(0);
        root.start(None);
        root.checkpoint(0);
        root.configure();
        root
    }

    fn configure(&self) {
        self.lake.configure(&format!(
            "[quarantine]\nkeep = '4h'\n[[checkpoints]]\nroot = 'root'\nmin_age = '{MIN_AGE}ms'\n\
             keep_ended = '6h'\nretired = {:?}",
            self.retired
        ));
    }

    fn act(&mut self) {
        match self.random.u32(..100) {
            0..25 => {
                let span = self.random.i64(MINUTE..4 * HOUR);
                self.pass(span);
            }
            25..33 if !self.dead.is_empty() => {
                let folder = self.dead.swap_remove(self.random.usize(..self.dead.len()));
                self.retired.push(folder.display().to_string());
                self.configure();
            }
            _ => self.run_a_job(),
        }
        self.audit();
    }

    /// No restore takes `min_age`. Apart from that, a job may stall for any time.
    fn pass(&mut self, span: i64) {
        for job in 0..self.live.len() {
            if self.live[job].restored_at.is_some_and(|time| self.now + span - time >= MIN_AGE) {
                self.checkpoint(job);
            }
        }
        self.now += span;
        self.lake.set_clock(self.now);
    }

    fn run_a_job(&mut self) {
        self.now += 1000;
        if self.live.is_empty() || self.live.len() < 3 && self.random.u32(..100) < 25 {
            // Only a checkpoint of a job that is dead is restored, and only by one job at a time.
            let is_free = |path: &&PathBuf| {
                let uses_it = |job: &Job| {
                    path.starts_with(&job.folder)
                        || job.owned.as_ref() == Some(path)
                        || job.restored_at.is_some()
                };
                path.join("_metadata").exists() && !self.live.iter().any(uses_it)
            };
            let free: Vec<_> = self.checkpoints.keys().filter(is_free).cloned().collect();
            let source = self.random.choice(free);
            return self.start(source);
        }
        let job = self.random.usize(..self.live.len());
        match self.random.u32(..100) {
            0..45 => self.checkpoint(job),
            45..80 if self.live[job].writes_ahead => {
                let file = self.write(job, "shared/op_Map_1_1/db");
                self.live[job].files.push(file);
            }
            45..80 => self.fail_a_checkpoint(job),
            _ => {
                self.fail_a_checkpoint(job);
                self.dead.push(self.live.swap_remove(job).folder);
            }
        }
    }

    fn start(&mut self, source: Option<PathBuf>) {
        let folder = self.lake.path(format!(
            "root/{:08x}{:024x}",
            self.all_files.len(),
            self.random.u64(1..)
        ));
        fs::create_dir_all(folder.join("shared")).unwrap();
        self.date(&folder.join("shared"));
        let (last_checkpoint, files) =
            source.as_ref().map(|path| self.checkpoints[path].clone()).unwrap_or_default();
        let restored_at = source.is_some().then_some(self.now);
        let owned = source.filter(|_| self.random.bool());
        self.live.push(Job {
            folder,
            writes_ahead: self.random.bool(),
            last_checkpoint,
            files,
            owned,
            restored_at,
        });
    }

    fn write(&mut self, job: usize, area: &str) -> PathBuf {
        let folder = self.live[job].folder.join(area);
        let path = folder.join(Uuid::from_u128(self.random.u128(..)).to_string());
        fs::create_dir_all(folder).unwrap();
        fs::write(&path, "state").unwrap();
        self.date(&path);
        self.all_files.push(path.clone());
        path
    }

    /// Gives a file and the folders above it the simulated time.
    fn date(&self, path: &Path) {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(self.now as u64);
        for path in path.ancestors().take_while(|path| *path != self.lake.dir()) {
            File::open(path).unwrap().set_modified(time).unwrap();
        }
    }

    fn fail_a_checkpoint(&mut self, job: usize) {
        self.live[job].last_checkpoint += 1;
        self.write(job, &format!("chk-{}", self.live[job].last_checkpoint));
        self.write(job, "shared");
    }

    fn checkpoint(&mut self, index: usize) {
        let new_file = self.write(
            index,
            if self.live[index].writes_ahead { "shared/op_Map_1_1/db" } else { "shared" },
        );
        let job = &mut self.live[index];
        // Without a claim, the first checkpoint is a full one.
        let may_reuse = job.restored_at.take().is_none() || job.owned.is_some();
        job.files.retain(|file| {
            (may_reuse || file.starts_with(&job.folder)) && self.random.u32(..4) > 0
        });
        job.files.push(new_file);
        job.last_checkpoint += 1;

        let (id, files) = (job.last_checkpoint, job.files.clone());
        let folder = job.folder.join(format!("chk-{id}"));
        let subsumed = job.owned.replace(folder.clone());
        let handles = files.iter().map(|file| Stream::File(file.display().to_string(), 5));
        fs::create_dir_all(&folder).unwrap();
        fs::write(
            folder.join("_metadata"),
            metadata(id, 1, &[Piece::Incremental(handles.collect())]),
        )
        .unwrap();
        self.date(&folder.join("_metadata"));
        self.checkpoints.insert(folder, (id, files));
        // Its files are left behind, as when Flink is killed while it discards them.
        if let Some(subsumed) = subsumed {
            let _ = fs::remove_dir_all(&subsumed);
            self.checkpoints.remove(&subsumed);
        }
    }

    fn audit(&self) {
        let in_place =
            self.checkpoints.iter().filter(|(folder, _)| folder.join("_metadata").exists());
        let needed = in_place
            .flat_map(|(_, (_, files))| files)
            .chain(self.live.iter().flat_map(|job| &job.files));
        needed.for_each(|file| assert!(file.exists(), "{file:?} was needed"));
        for latest in
            self.live.iter().filter(|job| job.restored_at.is_none()).flat_map(|job| &job.owned)
        {
            assert!(latest.join("_metadata").exists(), "{latest:?} was a live job's");
        }
    }

    /// All jobs end and are retired, and one new job takes a checkpoint.
    fn calm_down(&mut self) {
        self.is_calm = true;
        let folders = self.live.drain(..).map(|job| job.folder).chain(self.dead.drain(..));
        self.retired.extend(folders.map(|folder| folder.display().to_string()));
        self.configure();
        self.start(None);
        self.checkpoint(0);
    }

    fn expect_no_garbage(&self) {
        let left: Vec<_> = self.all_files.iter().filter(|file| file.exists()).cloned().collect();
        assert_eq!(left, self.live[0].files);
        let entries = |path: &str| {
            fs::read_dir(self.lake.path(path))
                .into_iter()
                .flatten()
                .map(|entry| entry.unwrap().path())
        };
        let folders: Vec<_> =
            entries("root").filter(|path| !path.ends_with(".lakesweep")).collect();
        assert_eq!(folders, [self.live[0].folder.clone()], "folders of ended jobs are left");
        assert_eq!(entries("root/.lakesweep").count(), 0, "the quarantine is not purged");
    }
}
