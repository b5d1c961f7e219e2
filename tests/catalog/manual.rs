//! The example configs and the documented JSON are true.

use std::fs;
use std::path::{Path, PathBuf};

use lakesweep::config::Config;
use serde_json::Value;

use crate::fixture::TestCatalog;
use crate::support::Backend;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let paths = files("docs", "md").into_iter().chain(files("", "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn every_example_config_is_valid() {
    for path in files("config", "toml") {
        Config::load(&path).unwrap();
    }
    let mut examples = 0;
    for (path, page) in pages() {
        for block in blocks(&page, "toml") {
            Config::parse(block, &path).unwrap();
            examples += 1;
        }
    }
    assert!(examples > 3);
}

#[test]
fn the_config_inside_the_cronjob_is_valid_and_the_image_is_this_version() {
    let manifest = fs::read_to_string(root().join("config/cronjob.yaml")).unwrap();
    let block = manifest.split_once("lakesweep.toml: |\n").unwrap().1;
    let text = block.split_once("\n---\n").unwrap().0;
    let config = Config::parse(text, "/etc/lakesweep/lakesweep.toml".as_ref()).unwrap();
    let database = PathBuf::from(config.catalog.database.to_string());
    let mount = format!("name: catalog, mountPath: {} ", database.parent().unwrap().display());
    assert!(manifest.contains(&mount), "the catalog is not on its volume");
    assert!(manifest.contains(concat!("lakesweep:", env!("CARGO_PKG_VERSION"))));
}

#[test]
fn the_annotated_config_shows_the_real_defaults() {
    let path = root().join("config/lakesweep.toml");
    let text = fs::read_to_string(&path).unwrap();
    let uncomment = |text: &str| -> String {
        text.lines()
            .map(|line| {
                if line.starts_with("# ") { "" } else { line.trim_start_matches('#') }.to_owned()
                    + "\n"
            })
            .collect()
    };
    Config::parse(&uncomment(&text), &path).unwrap();

    let without_examples =
        text.split("\n\n").map(|paragraph| paragraph.split("# Example").next().unwrap());
    let defaults =
        uncomment(&without_examples.collect::<Vec<_>>().join("\n")).replace("database =", "#");
    let [stated, real] =
        [&defaults[..], ""].map(|text| format!("{:?}", Config::parse(text, &path).unwrap()));
    assert!(defaults.contains("grace = \"3h\""));
    assert_eq!(stated, real);
}

/// A document with every number, text and flag blanked.
fn shape(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().take(1).map(shape).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), shape(value))).collect()
        }
        Value::Number(_) => 0.into(),
        Value::String(_) => "".into(),
        other => other.clone(),
    }
}

#[test]
fn the_documented_json_has_the_shape_of_the_real_one() {
    let page = fs::read_to_string(root().join("docs/commands.md")).unwrap();
    let documented =
        blocks(&page, "json").into_iter().map(|block| shape(&serde_json::from_str(block).unwrap()));
    let fixture = TestCatalog::with_an_orphan(Backend::Sqlite);
    let real = [&["sweep"][..], &["runs"], &["explain", "d"], &["check"]]
        .map(|args| shape(&fixture.json(args)));
    assert_eq!(documented.collect::<Vec<_>>(), real);
}

#[test]
fn every_link_leads_to_a_file() {
    for (path, page) in pages() {
        for link in page.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap()) {
            assert!(
                link.contains("://") || path.parent().unwrap().join(link).exists(),
                "{path:?}: {link}"
            );
        }
    }
}
