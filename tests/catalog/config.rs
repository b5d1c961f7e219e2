//! Config files as people save and type them.

use std::fs;

use crate::fixture::TestCatalog;
use crate::support::{Backend, Lake, Ran};

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let fixture = TestCatalog::with_an_orphan(Backend::Sqlite);
    let clean =
        "[catalog]\ndatabase = 'catalog.db'\n[retention]\npolicy = 'keep-current'\ngrace = '7d'\n";
    let plan = |text: &str| {
        fs::write(fixture.path("lakesweep.toml"), text).unwrap();
        fixture.json(&["plan"])["passes"].take()
    };
    let expected = plan(clean);
    assert_eq!(expected[0]["findings"][0]["reason"], "in_grace");
    for typed in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.replace("keep-current", "KEEP_CURRENT").replace("7d", " 7 Days"),
        clean.replace("7d", "1 week").trim_end().into(),
    ] {
        assert_eq!(plan(&typed), expected, "{typed:?}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_fix() {
    let lake = Lake::bare(Backend::Sqlite);
    for (text, message) in [
        (
            "[retention]\ngrase = '1h'",
            "line 4: unknown key `grase`; the nearest valid key is `grace`",
        ),
        ("[retension]", "the nearest valid key is `retention`"),
        ("[retention]\ngrace = 3", "write it in quotes with a unit"),
        ("[retention]\ngrace\u{a0}= '3h'", "the line has a special space (U+00A0)"),
        ("[retention]\n\u{a0}\u{a0}grace = '3h'", "special space (U+00A0)"),
        ("[retention]\ngrace =\u{a0}'3h'", "special space (U+00A0)"),
        ("[retention]\ngrace = '3h'\u{2003}", "special space (U+2003)"),
        ("[retention]\ngrace = \u{201c}3h\u{201d}", "a curly quote (U+201C)"),
        ("[retention]\ngrace = '3h'\n\u{feff}[http]", "an invisible character (U+FEFF)"),
        ("[retention]\ngrace = '3\u{a0}hourz'", "is not a duration"),
        ("[retention]\nvalidate = 'true'", "expected true or false, without quotes"),
        ("[leases]\nmax_per_holder = '10'", "expected a whole number, without quotes"),
        ("[retention]\ngrace = '-3h'", "is not a duration"),
        ("[retention]\ngrace = '3M'", "minutes or months"),
        ("[retention]\npolicy = 'newest'", "use smart, keep-valid or keep-current"),
        ("[retention]\nmax_vanished = 0.5", "not a percentage"),
        ("[[retention.override]]\ngrace = '1h'", "say what it applies to"),
        (
            &format!(
                "{}[retention]\nexpire_after = '90d'",
                "[[catalog.tables]]\nname = 't'\nwhere = 'n > 1'\n"
            ),
            "each entry has its own rule",
        ),
        ("[flink]\noutput = 'x'", "[[name]]"),
        ("[[catalog.tables]]\nname = 't'\ndataset = 'id'", "`dataset` needs `keep`"),
        (&"# padding\n".repeat(200_000), "larger than 1 MiB"),
    ] {
        lake.configure(text);
        lake.run(&["sweep"]).exits(2).says(message);
    }
}

#[test]
fn relative_paths_start_at_the_config_file() {
    let lake = Lake::bare(Backend::Sqlite);
    fs::create_dir(lake.path("etc")).unwrap();
    fs::write(lake.path("etc/other.toml"), "[catalog]\ndatabase = 'here.db'").unwrap();
    Ran::of(lake.binary().args(["--config", "etc/other.toml", "init"])).exits(0);
    assert!(lake.path("etc/here.db").exists());
}

#[test]
fn a_password_reaches_no_message() {
    let lake = Lake::bare(Backend::Sqlite);
    let port = crate::support::free_port();
    for text in [
        format!("[catalog]\ndatabase = 'postgres://me:hunter2@127.0.0.1:{port}/db'"),
        format!("[catalog]\ndatabase = 'postgres://127.0.0.1:{port}/db?password=hunter2&odd=1'"),
        "[catalog]\npassword = 'hunter2".into(),
        "[catalog]\npassword = ['hunter2']".into(),
    ] {
        fs::write(lake.path("lakesweep.toml"), &text).unwrap();
        let ran = lake.run(&["--verbose", "check"]);
        assert!(ran.code > 0 && !format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
}
