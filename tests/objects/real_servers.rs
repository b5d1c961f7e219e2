//! The storage suite on a local folder, MinIO and SeaweedFS, and what only S3 has.

use std::collections::BTreeSet;
use std::process::Command;

use rayon::prelude::*;
use tempfile::TempDir;

use crate::metadata::metadata;
use crate::mock::confine;
use crate::references::{OpenFile, Plugin, writing};
use crate::server::S3Server;
use crate::site::{JOB_A, measure};
use crate::suite::{self, Sweeps, TestStore};

/// A folder in the bucket `lake`. Its uploads count as files, by their ids.
struct S3Folder<'a> {
    server: &'a S3Server,
    name: &'a str,
}

impl TestStore for S3Folder<'_> {
    fn address(&self) -> String {
        format!("s3://lake/{}", self.name)
    }

    fn put(&self, path: &str, bytes: &[u8]) {
        self.server.call("PUT", &format!("lake/{}/{path}", self.name), &[], bytes);
    }

    fn files(&self, folder: &str) -> BTreeSet<String> {
        let prefix = format!("{}/{folder}/", self.name);
        let objects = self
            .server
            .keys("lake", &prefix)
            .into_iter()
            .map(|key| key[self.name.len() + 1..].into());
        objects.chain(self.server.uploads("lake", &prefix)).collect()
    }

    fn connect(&self, command: &mut Command) {
        confine(command, &self.server.url);
    }
}

/// Returns a plan of the output, made before the sweeps.
fn sweeps_uploads_and_tails(server: &S3Server) -> crate::support::Ran {
    let store = S3Folder { server, name: "uploads" };
    let open = |key: &str, has_part: bool| {
        let (file, path) =
            (OpenFile::at(&format!("uploads/out/{key}")), format!("lake/uploads/out/{key}"));
        let id = server.begin_upload(&path);
        if has_part {
            server.call("PUT", &path, &[("partNumber", "1"), ("uploadId", &id)], b"records");
        }
        server.call("PUT", &format!("lake/{}", file.tail), &[], b"records");
        OpenFile { id, ..file }
    };
    // Each orphan shares its key with a needed upload or with a finished object.
    let keys = ["p/part-0-0", "São Paulo%2F1+2/évents-0-1.json"];
    let needed = keys.map(|key| open(key, false));
    let orphans = [open(keys[0], false), open(keys[1], true), open("p/part-0-2", true)];
    store.put("out/p/part-0-2", b"records");
    let in_other_bucket = server.begin_upload("state/uploads/out/p/part-0-3");
    let sink = writing("s3://lake/uploads/out", Plugin::Hadoop, &needed.each_ref());
    store.put(&format!("state/{JOB_A}/chk-1/_metadata"), &metadata(1, 1, &[sink]));

    let config = format!(
        "[[flink]]\noutput = 's3://lake/uploads/out'\nstate = 's3://lake/uploads/state'\nretired = '{JOB_A}'"
    );
    let sweeps = Sweeps::new(&store, &config);
    // An upload with no time needs a first sighting. The others are marked, and that is undone.
    sweeps.run(&["sweep"]).exits(0);
    sweeps.run(&["undo", "last"]);
    sweeps.pass_days(2);
    let plan = sweeps.run(&["plan"]).exits(0);
    let garbage = BTreeSet::from_iter(
        orphans.iter().flat_map(|file| [file.id.clone(), file.tail["uploads/".len()..].into()]),
    );
    sweeps.remove_exactly("out", &garbage);
    assert!(server.uploads("state", "").contains(&in_other_bucket));
    plan
}

/// More than two pages of folders whose names sort differently as keys and as folders.
fn lists_in_ranges(server: &S3Server) {
    let names = (0..2400)
        .into_par_iter()
        .map(|number| format!("lake/wide/{}{}/{number}", number % 3, ["", "-x"][number % 2]));
    names.for_each(|path| drop(server.call("PUT", &path, &[], b"")));
    let store = S3Folder { server, name: "wide" };
    let plan =
        Sweeps::new(&store, "[[flink]]\noutput = 's3://lake/wide'\nstate = []\nstopped = true")
            .run(&["plan"])
            .exits(0);
    assert_eq!(measure(&plan, "files_listed"), 2400);
}

fn rejects_wrong_credentials_and_buckets(server: &S3Server) {
    let store = S3Folder { server, name: "" };
    let plan = |bucket: &str, more: &str| {
        Sweeps::new(
            &store,
            &format!("[[flink]]\noutput = 's3://{bucket}'\nstate = 's3://state'\n{more}"),
        )
        .run(&["plan"])
    };
    plan("lake", "[s3]\naccess_key_id = 'testing'\nsecret_access_key = 'wrong'")
        .exits(1)
        .says("rejects the credentials");
    plan("absent", "").exits(1).says("the bucket does not exist");
}

fn passes_the_suite(server: &S3Server) -> crate::support::Ran {
    let store = S3Folder { server, name: "suite" };
    suite::sweeps_output(&store, &store);
    suite::sweeps_a_fleet(&store);
    suite::sweeps_checkpoints(&store);
    rejects_wrong_credentials_and_buckets(server);
    lists_in_ranges(server);
    sweeps_uploads_and_tails(server)
}

#[test]
fn a_local_folder() {
    let folder = TempDir::new().unwrap();
    suite::sweeps_output(&folder, &folder);
    suite::sweeps_a_fleet(&folder);
    suite::sweeps_checkpoints(&folder);
}

#[test]
fn minio() {
    passes_the_suite(&S3Server::minio()).says("cannot list open uploads by prefix");
}

#[test]
fn seaweedfs() {
    assert!(!passes_the_suite(&S3Server::seaweedfs()).stdout.contains("by prefix"));
}
