//! Boots the guest of `cargo xtask guest` with busmark and a job, and reads what the job left.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

/// Each job starts with this. `record NAME COMMAND...` keeps a command's output and exit status.
const PRELUDE: &str = r#"record() { "${@:2}" > "$1.out" 2> "$1.err"; echo $? > "$1.status"; }"#;

fn target_folder() -> PathBuf {
    harness::binary().ancestors().nth(2).expect("a profile lies in a target folder").into()
}

pub fn is_prepared() -> bool {
    target_folder().join("guest/initrd").exists()
}

/// One boot that has ended.
pub struct Boot {
    folder: tempfile::TempDir,
    /// What `cargo xtask guest` exited with, and the guest's console.
    pub finished: harness::Finished,
}

impl Boot {
    /// `options` are those of `cargo xtask guest`, and `job` is a bash script.
    pub fn run(options: &[&str], job: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(harness::binary(), folder.path().join("busmark")).unwrap();
        fs::write(folder.path().join("job.sh"), format!("{PRELUDE}\n{job}\n")).unwrap();
        let mut xtask = Command::new(env!("CARGO"));
        xtask.current_dir(env!("CARGO_MANIFEST_DIR")).env("CARGO_TARGET_DIR", target_folder());
        xtask.args(["xtask", "guest", "--job"]).arg(folder.path()).args(options);
        Self { finished: harness::run(&mut xtask), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What the job recorded under this name.
    pub fn recorded(&self, name: &str) -> harness::Finished {
        let harness::Finished { stdout, stderr, .. } = &self.finished;
        let read = |kind| {
            let text = fs::read_to_string(self.path(&format!("{name}.{kind}")));
            text.unwrap_or_else(|_| panic!("the job did not record {name}:\n{stdout}\n{stderr}"))
        };
        harness::Finished {
            status: read("status").trim().parse().ok(),
            stdout: read("out"),
            stderr: read("err"),
        }
    }

    /// Expects this status and these words in the finding of a recorded `doctor --format json`.
    #[track_caller]
    pub fn finds(&self, name: &str, rule: &str, status: &str, words: &str) {
        let report = self.recorded(name).json();
        let finding: &Value =
            report["findings"].as_array().unwrap().iter().find(|f| f["rule"] == rule).unwrap();
        assert!(
            finding["status"] == status && finding["evidence"].as_str().unwrap().contains(words),
            "{finding}"
        );
    }
}
