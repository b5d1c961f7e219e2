//! The file work of the real binary beside its peers, with a warm cache. Results are checked.
//!
//! `cargo bench --bench files [-- plan|temporary|pipelines|move|state]`. `SCALE` multiplies the sizes, and the files go
//! below `TMPDIR`. It needs `find` and `grep`, and fetches `fd`.

mod lake;
#[allow(dead_code)]
#[path = "../../tests/flink/metadata.rs"]
mod metadata;
#[path = "../support/mod.rs"]
mod support;
mod timing;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;

use lake::{Lake, TEMPORARY, count, find, uuid};
use metadata::{COMPRESSED_HEADER, Piece, Stream, reference};
use support::{heading, scaled, wanted};
use timing::{COLUMNS, Timer, report};

fn main() {
    heading("Files", &COLUMNS);
    if wanted("plan") {
        plan(scaled(2000) as usize);
    }
    if wanted("temporary") {
        temporary(scaled(2000) as usize);
    }
    if wanted("pipelines") {
        pipelines(scaled(4_000_000) as usize);
    }
    if wanted("move") {
        moves(scaled(2000) as usize);
    }
    if wanted("state") {
        state(scaled(1_000_000_000) as usize);
    }
}

/// Each folder has 200 files, of which two are orphans.
fn plan(folders: usize) {
    let lake = Lake::new();
    lake.fill(folders, 198, 2);
    let tool = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tool");
    let fd = Command::new(tool).arg("fd").output().unwrap().stdout;
    let fd = str::from_utf8(&fd).unwrap().trim();
    let peers = [
        ("find", find("out", "-mmin +1440")),
        ("fd", format!("exec {fd} -u -t f -g '{TEMPORARY}' --changed-before 1d out")),
    ];
    let (mut ours, mut theirs) = (Timer::default(), peers.each_ref().map(|_| Timer::default()));
    for _ in 0..15 {
        assert_eq!(count(&ours.run(lake.lakesweep(&["plan"])), "quarantined"), 2 * folders);
        for (timer, (_, script)) in theirs.iter_mut().zip(&peers) {
            assert_eq!(timer.run(lake.shell(script)).lines().count(), 2 * folders);
        }
    }
    let work = format!("plan on {} files in {folders} folders", 200 * folders);
    report(&work, &ours, &[0, 1].map(|n| (peers[n].0, &theirs[n])));
}

/// Each folder has 500 orphans and nothing else, which shows the memory that a file takes.
fn temporary(folders: usize) {
    let lake = Lake::new();
    lake.fill(folders, 0, 500);
    let (mut ours, mut theirs) = (Timer::default(), Timer::default());
    for _ in 0..3 {
        assert_eq!(count(&ours.run(lake.lakesweep(&["plan"])), "quarantined"), 500 * folders);
        let found = theirs.run(lake.shell(&find("out", "-mmin +1440 -printf . | wc -c")));
        assert_eq!(found.trim(), (500 * folders).to_string());
    }
    report(&format!("plan on {} temporary files", 500 * folders), &ours, &[("find", &theirs)]);
}

/// Fifty pipelines share a state folder, in which each job has this many bytes of operator state.
fn pipelines(bytes: usize) {
    const PIPELINES: usize = 50;
    let (lake, mut config) = (Lake::new(), String::new());
    let filler: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect();
    for n in 0..PIPELINES {
        let (output, checkpoint) = (format!("out/{n}"), lake.path(format!("state/{n}/chk-1")));
        [&lake.path(&output), &checkpoint]
            .iter()
            .for_each(|folder| fs::create_dir_all(folder).unwrap());
        let files: Vec<_> = (0..21).map(|_| lake.orphan(&output, &uuid())).collect();
        let state = Piece::Operator(Stream::Inline([&filler[..], &reference(&files[0])].concat()));
        fs::write(checkpoint.join("_metadata"), metadata::metadata(1, 1, &[state])).unwrap();
        config += &format!("[[flink]]\noutput = '{output}'\nstate = 'state'\n");
    }
    fs::write(lake.path("lakesweep.toml"), config).unwrap();
    let (mut all, mut one) = (Timer::default(), Timer::default());
    for _ in 0..9 {
        assert_eq!(count(&all.run(lake.lakesweep(&["plan"])), "quarantined"), 20 * PIPELINES);
        assert_eq!(
            count(&one.run(lake.lakesweep(&["plan", "--only", "out/0"])), "quarantined"),
            20
        );
    }
    let work =
        format!("plan for {PIPELINES} pipelines on {} MB of state", PIPELINES * bytes / 1_000_000);
    report(&work, &all, &[("the plan for one of them", &one)]);
}

/// Each folder has 50 orphans. The flat peers forget where a file was, so they do less.
fn moves(folders: usize) {
    // One `mv` for each folder. The names here need no quoting.
    const BY_FOLDER: &str = r#"-printf '%h %f\n' | awk -v from=$1 -v to=$2 '
        $1 != folder { folder = $1; printf "\n-t %s%s", to, substr(folder, length(from) + 1) }
        { printf " %s/%s", $1, $2 }' | xargs -L 1 -P $(nproc) mv -n"#;
    let lake = Lake::new();
    let [mut away, mut back, mut purge] = [(); 3].map(|()| Timer::default());
    let [mut mv_away, mut mv_back, mut delete, mut flat_away, mut flat_back] =
        [(); 5].map(|()| Timer::default());
    let mirror = "(cd out && find . -type d -printf '../kept/%p\\n' | xargs mkdir -p)";
    let put_away =
        format!("set out kept; {mirror}; {}", find("out", &format!("-mmin +1440 {BY_FOLDER}")));
    let put_back = format!("set kept out; {}; find kept -type d -delete", find("kept", BY_FOLDER));
    let (orphans, empty) = (50 * folders, lake.digest("out"));
    for _ in 0..3 {
        lake.keep("7d");
        lake.fill(folders, 0, 50);
        let full = lake.digest("out");

        mv_away.run(lake.shell(&put_away));
        let kept = lake.digest("kept");
        assert_eq!(lake.digest("out"), empty);
        mv_back.run(lake.shell(&put_back));
        assert_eq!(lake.digest("out"), full);

        assert_eq!(count(&away.run(lake.lakesweep(&["sweep"])), "quarantined"), orphans);
        assert_eq!((lake.digest("out"), lake.digest(lake.batch())), (empty, kept));
        assert_eq!(count(&back.run(lake.lakesweep(&["undo", "last"])), "restored"), orphans);
        assert_eq!(lake.digest("out"), full);

        Timer::default().run(lake.lakesweep(&["sweep"]));
        lake.keep("0s");
        assert_eq!(count(&purge.run(lake.lakesweep(&["sweep"])), "purged"), orphans);
        assert_eq!(lake.digest("out/.lakesweep"), 0);

        lake.fill(folders, 0, 50);
        Timer::default().run(lake.shell(&put_away));
        delete.run(lake.shell("find kept -delete"));
        assert!(!lake.path("kept").exists());

        lake.fill(folders, 0, 50);
        let flat = |from, age, to| {
            format!("mkdir {to}; {}", find(from, &format!("{age} -exec mv -n -t {to} {{}} +")))
        };
        flat_away.run(lake.shell(&flat("out", "-mmin +1440", "flat")));
        flat_back.run(lake.shell(&flat("flat", "", "back")));
        assert_eq!(fs::read_dir(lake.path("back")).unwrap().count(), orphans);
        Timer::default().run(lake.shell("rm -r flat back"));
    }
    let peers = |by_folder, flat| [("find, mv", by_folder), ("find, mv into one folder", flat)];
    report(&format!("quarantine {orphans} files"), &away, &peers(&mv_away, &flat_away));
    report(&format!("undo {orphans} files"), &back, &peers(&mv_back, &flat_back));
    report(&format!("purge {orphans} files"), &purge, &[("find -delete", &delete)]);
}

/// One subtask's state, which names the only needed file at its very end. `grep` is asked for that
/// one uuid alone, and cannot read compressed state.
fn state(bytes: usize) {
    let record = || {
        let (user, amount, day) = (fastrand::u32(..), fastrand::u16(..), fastrand::u8(10..29));
        let rest = r#""currency":"EUR","status":"paid","items":[{"sku":"A1","count":2}]"#;
        let json =
            format!(r#"{{"user":{user},"at":"2026-05-{day}T10:00:00Z","amount":{amount},{rest}}}"#);
        [&(json.len() as u32).to_be_bytes(), json.as_bytes()].concat()
    };
    let writer = uuid();
    let pending =
        || reference(&format!("/srv/lake/other/hour=07/.part-{writer}-0.inprogress.{}", uuid()));
    let kinds: [(_, &dyn Fn() -> Vec<u8>, _); 3] = [
        ("buffered records", &record, false),
        ("nothing but file names", &pending, false),
        ("buffered records, compressed", &record, true),
    ];
    for (kind, item, is_compressed) in kinds {
        let lake = Lake::new();
        let [needed, _orphan] = [(); 2].map(|()| lake.orphan("out", &uuid()));
        let path = lake.path("state/job/chk-1/state");
        let mut file: Box<dyn Write> = Box::new(BufWriter::new(File::create(&path).unwrap()));
        if is_compressed {
            file.write_all(&COMPRESSED_HEADER).unwrap();
            file = Box::new(snap::write::FrameEncoder::new(file));
        }
        let block: Vec<u8> = std::iter::repeat_with(item).flatten().take(1_000_000).collect();
        (0..bytes / block.len()).for_each(|_| file.write_all(&block).unwrap());
        file.write_all(&reference(&needed)).and_then(|()| file.flush()).unwrap();
        drop(file);
        lake.checkpoint(Piece::Operator(Stream::File(
            "state".into(),
            path.metadata().unwrap().len(),
        )));

        let grep =
            format!("exec grep -czF {} {}", needed.rsplit('.').next().unwrap(), path.display());
        let (mut ours, mut theirs) = (Timer::default(), Timer::default());
        for _ in 0..5 {
            let plan = ours.run(lake.lakesweep(&["plan"]));
            assert_eq!([count(&plan, "quarantined"), count(&plan, "held")], [1, 2]);
            if !is_compressed {
                assert_eq!(theirs.run(lake.shell(&grep)), "1\n");
            }
        }
        let rate = bytes as f64 / 1e9 / ours.wall();
        let work = format!("read {:.1} GB of {kind}: {rate:.1} GB/s", bytes as f64 / 1e9);
        report(
            &work,
            &ours,
            (!is_compressed).then_some(("grep, for one uuid", &theirs)).as_slice(),
        );
    }
}
