//! Runs the busmark binary for the integration tests, always under a deadline.

pub mod guest;

use std::io::Read;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use libtest_mimic::Trial;
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(240);

/// The folder of this build's binaries, found from the test's own, so that both can be moved to
/// another machine together.
fn build_folder() -> PathBuf {
    let test = std::env::current_exe().expect("the test has a path");
    test.ancestors().nth(2).expect("tests lie in deps/").into()
}

fn target_folder() -> PathBuf {
    build_folder().parent().expect("a profile lies in a target folder").into()
}

/// Cargo in this workspace, with this build's target folder.
fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    cargo.env("CARGO_TARGET_DIR", target_folder());
    cargo
}

pub fn binary() -> PathBuf {
    build_folder().join("busmark")
}

/// `busmark` with these arguments, which are split at white space.
pub fn busmark(arguments: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(arguments.split_whitespace()).stdin(Stdio::null());
    command
}

/// Builds one of the workspace's test-only shared libraries, and returns its path.
pub fn test_library(package: &str) -> PathBuf {
    run(cargo().args(["build", "--quiet", "--package", package])).exits(0);
    target_folder().join(format!("debug/lib{}.so", package.replace('-', "_")))
}

/// An address on loopback where nobody listens. Each call gives another port, from below the range
/// that the kernel hands out, so that no test's connection takes it meanwhile.
pub fn free_address() -> SocketAddr {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let next = || {
        let place = std::process::id().wrapping_mul(997).wrapping_add(CALLS.fetch_add(1, Relaxed));
        SocketAddr::from(([127, 0, 0, 1], 10_000 + (place % 19_000) as u16))
    };
    let mut candidates = std::iter::repeat_with(next).take(1000);
    candidates.find(|address| TcpListener::bind(address).is_ok()).expect("a port is free")
}

pub fn run(command: &mut Command) -> Finished {
    start(command).finish()
}

pub fn start(command: &mut Command) -> Running {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let streams = [drain(child.stdout.take()), drain(child.stderr.take())];
    Running { child, streams: Some(streams) }
}

fn drain(stream: Option<impl Read + Send + 'static>) -> JoinHandle<String> {
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        stream.expect("it is piped").read_to_end(&mut bytes).expect("a pipe can be read");
        String::from_utf8_lossy(&bytes).into()
    })
}

/// A process that is killed if the test ends first.
pub struct Running {
    child: Child,
    streams: Option<[JoinHandle<String>; 2]>,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: our own child, which has not been reaped.
        unsafe { libc::kill(self.id() as i32, signal) };
    }

    pub fn finish(mut self) -> Finished {
        let start = Instant::now();
        let status = loop {
            if let Some(status) = self.child.try_wait().expect("our own child") {
                break status.code();
            }
            assert!(start.elapsed() < DEADLINE, "the process hangs");
            std::thread::sleep(Duration::from_millis(2));
        };
        let streams = self.streams.take().expect("it finishes once");
        let [stdout, stderr] = streams.map(|stream| stream.join().expect("its reader ended"));
        Finished { status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Expects exit status 2, nothing on standard output, and `words` in the message.
    #[track_caller]
    pub fn is_refused_with(self, words: &str) {
        let refused = self.exits(2);
        assert!(refused.stderr.contains(words), "no {words:?} in:\n{}", refused.stderr);
        assert_eq!(refused.stdout, "");
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|e| panic!("{e} in:\n{}", self.stdout))
    }
}

#[track_caller]
pub fn assert_holds(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}

/// The codes of a test's or report's notes.
pub fn note_codes(holder: &Value) -> Vec<&str> {
    let notes = holder["notes"].as_array().expect("notes are a list");
    notes.iter().filter_map(|note| note["code"].as_str()).collect()
}

/// A test that is reported as ignored unless `can_run`.
pub fn trial(name: &str, can_run: bool, test: impl FnOnce() + Send + 'static) -> Trial {
    let run = move || {
        test();
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(!can_run)
}

/// Trials named after their functions.
#[macro_export]
macro_rules! trials {
    ($can_run:expr; $($test:ident),* $(,)?) => {{
        let can_run = $can_run;
        vec![$($crate::trial(stringify!($test), can_run, $test)),*]
    }};
}
