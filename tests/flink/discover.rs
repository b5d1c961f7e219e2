//! `lakesweep discover`.

use std::fs;

use serde_json::{Value, json};

use crate::metadata::{Piece, pending};
use crate::site::{DAY, JOB_A, JOB_B, Site, data};
use crate::support::Ran;

fn discover(site: &Site, args: &[&str]) -> Ran {
    Ran::of(site.binary().arg("discover").args(args))
}

#[test]
fn the_printed_config_sweeps_every_pipeline_whatever_its_folder_is_called() {
    let site = Site::fleet();
    let names =
        ["orders", "eu/clicks", "us/clicks", "catalog", "a*", "it's \"x\"\\ #\n[[flink]]\u{7f}"];
    let pipelines = names.map(|name| site.pipeline_of(name, &format!("job\n{}", name.len()), 0));
    let printed = discover(&site, &["state"])
        .exits(0)
        .says("name = \"orders\"")
        .says("lake/*\" could replace 4");
    site.assert_untouched(&pipelines.each_ref());

    site.configure(&printed.stdout);
    let swept = site.targets_in(&site.json(&["sweep"]));
    assert_eq!(swept.len(), names.len());
    assert!(
        ["orders", "lake/eu/clicks", "lake/catalog"]
            .iter()
            .all(|name| swept.contains(&name.to_string()))
    );
    site.assert_swept(&pipelines.each_ref());
}

#[test]
fn it_finds_the_output_of_each_recorded_job_on_another_mount() {
    let cases = fs::read_dir(data("corpus")).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = cases.filter(|path| path.extension().unwrap() == "json").collect();
    assert!(!cases.is_empty());
    for case in cases {
        let site = Site::new();
        site.unpack(case.with_extension("tar.gz").to_str().unwrap(), ".");
        let state: Vec<_> =
            ["checkpoints", "savepoints"].into_iter().filter(|name| site.has(name)).collect();
        site.configure(&discover(&site, &state).exits(0).stdout);
        assert_eq!(site.targets_in(&site.json(&["plan"])), ["out"], "{case:?}");
        let answers: Value = serde_json::from_slice(&fs::read(&case).unwrap()).unwrap();
        let orphans =
            answers["sweep"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
        site.sweeps(&orphans.collect::<Vec<_>>());
    }
}

#[test]
fn json_gives_the_outputs_with_their_jobs() {
    let site = Site::new();
    let (out, file) = (site.path("out"), site.path(site.temporary("out/day=1/x", DAY)));
    let pieces = pending(out.to_str().unwrap(), &[file.display().to_string()]);
    site.snapshot(&format!("state/{JOB_A}/chk-1"), 1, 0, &pieces);
    let found = discover(&site, &["state", "--json"]).exits(0).json();
    let output = &found["outputs"][0];
    assert_eq!([&output["name"], &output["output"]], [&json!("out"), &json!(out)]);
    assert_eq!(output["jobs"][0]["job"], JOB_A);
    assert_eq!(found["config"], discover(&site, &["state"]).stdout);
}

#[test]
fn it_says_what_it_could_not_tell_and_prints_the_rest() {
    let site = Site::fleet();
    site.pipeline("orders");
    site.snapshot(&format!("state/{JOB_B}/chk-1"), 1, 0, &[Piece::Writer(Vec::new())]);
    site.pipeline_of("unmounted", JOB_A, 0);
    fs::remove_dir_all(site.path("lake/unmounted")).unwrap();
    let ran = discover(&site, &["state", "out"]).exits(0);
    for words in [
        &format!("job {JOB_B} has a sink that names no file"),
        &format!("job {JOB_A} writes to /elsewhere/lake/unmounted, which cannot be opened here"),
        "out holds no checkpoint",
    ] {
        assert!(ran.stdout.contains(words) && ran.stderr.contains(words), "{words}: {ran:?}");
    }

    site.write("state/broken/chk-1/_metadata", b"not Flink's", 0);
    site.configure(&discover(&site, &["state"]).exits(1).says("cannot use the snapshot").stdout);
    assert_eq!(site.targets_in(&site.run(&["--json", "plan"]).exits(1).json()), ["orders"]);
}

#[test]
fn it_names_the_job_folders_that_have_no_completed_checkpoint() {
    let site = Site::fleet();
    site.pipeline_of("orders", JOB_A, 0);
    for folder in [format!("{JOB_A}/chk-99"), format!("changelog/{JOB_A}/dstl")] {
        fs::create_dir_all(site.path("state").join(folder)).unwrap();
    }
    let unknown = || discover(&site, &["state", "--json"]).exits(0).json()["unknown"].clone();
    assert_eq!(unknown(), json!([]));

    let (new, unfinished) = (site.path(format!("state/{JOB_B}")), site.path("state/unfinished"));
    fs::create_dir_all(new.join("shared")).unwrap();
    let ran = discover(&site, &["state"]).exits(0).says("name = \"orders\"");
    let words = format!("the job folder {} has no completed checkpoint", new.display());
    assert!(ran.stdout.contains(&words) && ran.stderr.contains(&words), "{ran:?}");

    fs::create_dir_all(unfinished.join("chk-1")).unwrap();
    let both = format!("the job folders {}, {} have no", new.display(), unfinished.display());
    discover(&site, &["state"]).exits(0).says(&both);
}

#[test]
fn finding_nothing_is_a_failure() {
    let site = Site::new();
    discover(&site, &["state"]).exits(1).says("no output folder was found");
    discover(&site, &["missing"]).exits(1).says("cannot open the state folder");
    discover(&site, &[]).exits(2);
}
