//! Boots the guest of `cargo xtask guest` with busmark and a job, and reads what the job left.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Finished;

/// Each job starts with this. `record NAME COMMAND...` keeps a command's output and exit status.
const PRELUDE: &str = r#"record() { "${@:2}" > "$1.out" 2> "$1.err"; echo $? > "$1.status"; }"#;

pub fn is_prepared() -> bool {
    crate::target_folder().join("guest/initrd").exists()
}

fn job_folder(name: &str) -> PathBuf {
    crate::target_folder().join("guest-jobs").join(name)
}

fn lay_out(folder: &Path, files: &[&Path], job: &str) {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).expect("the build folder can be written");
    for file in files.iter().copied().chain([&*crate::binary()]) {
        fs::copy(file, folder.join(file.file_name().expect("a file"))).expect("a copy");
    }
    fs::write(folder.join("job.sh"), format!("{PRELUDE}\n{job}\n")).expect("a script");
}

fn boot(folder: &Path, options: &[&str]) -> Finished {
    crate::run(crate::cargo().args(["xtask", "guest", "--job"]).arg(folder).args(options))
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
        let folder = job_folder(name);
        lay_out(&folder, files, job);
        Self { finished: boot(&folder, options), folder }
    }

    /// Runs the job on two guests at once, with soft-RoCE between them: `guest1` at 192.0.2.1, and
    /// `guest2` at 192.0.2.2. `$GUEST` is the number.
    pub fn pair(name: &str, files: &[&Path], job: &str) -> [Self; 2] {
        let both = job_folder(name);
        let folders = ["guest1", "guest2"].map(|guest| both.join(guest));
        folders.iter().for_each(|folder| lay_out(folder, files, job));
        let Finished { status, stderr, .. } = boot(&both, &["--pair"]);
        folders.map(|folder| {
            let stdout = fs::read_to_string(folder.join("console")).unwrap_or_default();
            Self { finished: Finished { status, stdout, stderr: stderr.clone() }, folder }
        })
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
