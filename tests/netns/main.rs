//! Three replicas on hosts of their own, which share one PostgreSQL and one etcd.

mod network;
#[path = "../service/rig/mod.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;

use std::fs;

use network::{DATABASE, ETCD, Host, isolated};
use rig::{Etcd, Garbage, LONG_LEASE, Replica, for_a_while, history, leader_among};
use rustix::process::Signal;
use support::{Lake, Postgres, eventually};

/// The first replica is in mid-sweep. The others would delete nothing: a row that goes is its doing.
struct Site {
    replicas: Vec<Replica>,
    hosts: [Host; 3],
    garbage: Garbage,
    lake: Lake,
    etcd: Etcd,
    _postgres: Postgres,
}

impl Site {
    fn start(lease: &str) -> Self {
        let hosts = network::build();
        let mut postgres = Postgres::start(&["fsync=off"]);
        let url = postgres.create_database().replace("127.0.0.1", DATABASE);
        postgres.stop(Signal::INT);
        fs::write(postgres.dir.join("data/pg_hba.conf"), "host all all samenet trust").unwrap();
        postgres.resume(&[&format!("listen_addresses={DATABASE}")]);
        let (lake, etcd) = (Lake::on(&url), Etcd::start_with(1, &format!("http://{ETCD}"), &[]));
        lake.run(&["init"]).exits(0);

        let garbage = Garbage::slow(&lake);
        let start = |host: &Host, settings: &str| {
            let settings = format!("{}replica = {:?}\n{settings}", etcd.section(), host.name);
            Replica::start_with(host.lakesweep(), &lake, &host.address, &settings)
        };
        let mut replicas = vec![start(&hosts[0], lease)];
        garbage.shrinks();
        let sparing = format!("{LONG_LEASE}\n{}", Garbage::SPARED);
        replicas.extend(hosts[1..].iter().map(|host| start(host, &sparing)));
        assert_eq!(leader_among(&replicas), 0);
        Self { replicas, hosts, garbage, lake, etcd, _postgres: postgres }
    }

    /// The old leader still reads the catalog, changes nothing, and is a standby once it can be.
    fn sees_the_first_replica_fenced(&self) {
        let Self { replicas, hosts, garbage, lake, .. } = self;
        eventually("a new leader has swept", || history(lake) == ["1 interrupted", "2 done"]);
        let left = garbage.left();
        eventually("the old one sees the new epoch", || replicas[0].status()["epoch"] == 2);
        replicas[0].complains("cannot use etcd");
        for_a_while(|| assert!(!replicas[0].leads()));

        hosts[0].mend(ETCD);
        assert_ne!(leader_among(replicas), 0);
        assert!(left > 0 && garbage.left() == left);
        assert_eq!(replicas[0].status()["epoch"], 2);
    }
}

#[test]
fn a_leader_cut_off_from_etcd_stops_before_its_lease_expires() {
    isolated(|| {
        let site = Site::start("lease_ttl = '10s'");
        site.hosts[0].cut(ETCD);
        eventually("another replica leads", || site.replicas[1..].iter().any(Replica::leads));
        assert!(!site.replicas[0].leads());
        site.sees_the_first_replica_fenced();
    });
}

#[test]
fn a_leader_cut_off_from_etcd_that_still_trusts_its_lease_is_fenced_by_the_catalog() {
    isolated(|| {
        let site = Site::start(LONG_LEASE);
        site.hosts[0].cut(ETCD);
        site.garbage.shrinks();
        site.etcd.revoke(&site.replicas[0]);
        site.sees_the_first_replica_fenced();
    });
}

#[test]
fn a_leader_cut_off_from_the_database_gives_way() {
    isolated(|| {
        let site = Site::start(LONG_LEASE);
        site.hosts[0].cut(DATABASE);
        eventually("a new leader has swept", || history(&site.lake) == ["1 interrupted", "2 done"]);
        let left = site.garbage.left();
        site.hosts[0].mend(DATABASE);
        assert_ne!(leader_among(&site.replicas), 0);
        for_a_while(|| assert_eq!(site.garbage.left(), left));
    });
}
