//! Boots the guest of `cargo xtask guest` with busmark and a job, and reads what the job left.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Finished;

/// Each job starts with this. `record NAME COMMAND...` keeps a command's output and exit status.
const PRELUDE: &str = r#"record() { "${@:2}" > "$1.out" 2> "$1.err"; echo $? > "$1.status"; }"#;

pub fn is_prepared() -> bool {
    crate::target_folder().join("guest/initrd").exists()
}

/// One boot that has ended.
pub struct Boot {
    folder: PathBuf,
    /// What `cargo xtask guest` exited with, and the guest's console.
    pub finished: Finished,
}

impl Boot {
    /// `options` are those of `cargo xtask guest`, and `job` is a bash script that finds `files`
    /// beside it. All stay in `target/guest-jobs/NAME` until the next boot of that name.
    pub fn run(name: &str, options: &[&str], files: &[&Path], job: &str) -> Self {
        let folder = crate::target_folder().join("guest-jobs").join(name);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).expect("the build folder can be written");
        for file in files.iter().copied().chain([&*crate::binary()]) {
            fs::copy(file, folder.join(file.file_name().expect("a file"))).expect("a copy");
        }
        fs::write(folder.join("job.sh"), format!("{PRELUDE}\n{job}\n")).expect("a script");
        let mut xtask = crate::cargo();
        xtask.args(["xtask", "guest", "--job"]).arg(&folder).args(options);
        Self { finished: crate::run(&mut xtask), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// What the job recorded under this name.
    pub fn recorded(&self, name: &str) -> Finished {
        let Finished { stdout, stderr, .. } = &self.finished;
        let read = |kind| {
            let text = fs::read_to_string(self.path(&format!("{name}.{kind}")));
            text.unwrap_or_else(|_| panic!("the job did not record {name}:\n{stdout}\n{stderr}"))
        };
        let status = read("status").trim().parse().ok();
        Finished { status, stdout: read("out"), stderr: read("err") }
    }
}
