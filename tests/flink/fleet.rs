//! Many pipelines in one lake: `lake/NAME`, with the checkpoints of each in `state/NAME`.

use std::fs;

use serde_json::Value;

use crate::site::{DAY, Site};

/// One entry for all of them.
pub const GLOB: &str = "[[flink]]\noutput = 'lake/*'\nstate = 'state'\n";

/// The files of one pipeline.
pub struct Pipeline {
    pub needed: String,
    pub orphan: String,
}

impl Site {
    /// A site that has no pipeline yet, and the config [`GLOB`].
    pub fn fleet() -> Self {
        let site = Self::new();
        fs::create_dir(site.path("lake")).unwrap();
        site.configure(GLOB);
        site
    }

    /// Adds a pipeline that writes to `lake/NAME`, and that has just checkpointed.
    pub fn pipeline(&self, name: &str) -> Pipeline {
        self.pipeline_of(name, &uuid::Uuid::new_v4().simple().to_string(), 0)
    }

    /// The same, for a job whose last checkpoint has this age. The orphan is 30 days old.
    pub fn pipeline_of(&self, name: &str, job: &str, age: i64) -> Pipeline {
        let base = format!("lake/{name}");
        let [needed, orphan] =
            [90, 30].map(|days| self.temporary(&format!("{base}/p"), days * DAY));
        self.snapshot(
            &format!("state/{name}/{job}/chk-1"),
            1,
            age,
            &Self::pending(&base, &[&needed]),
        );
        Pipeline { needed, orphan }
    }

    /// The names of the targets in a JSON report, without the site's folder and the catalog.
    pub fn targets_in(&self, report: &Value) -> Vec<String> {
        let folder = format!("{}/", self.dir().display());
        let targets = report["targets"].as_array().unwrap().iter();
        let outputs = targets.filter(|target| target["kind"] == "flink");
        outputs.map(|target| target["target"].as_str().unwrap().replace(&folder, "")).collect()
    }

    #[track_caller]
    pub fn assert_swept(&self, pipelines: &[&Pipeline]) {
        for Pipeline { needed, orphan } in pipelines {
            assert!(self.has(needed) && !self.has(orphan), "{orphan}");
        }
    }

    #[track_caller]
    pub fn assert_untouched(&self, pipelines: &[&Pipeline]) {
        for Pipeline { needed, orphan } in pipelines {
            assert!(self.has(needed) && self.has(orphan), "{orphan}");
        }
    }
}
