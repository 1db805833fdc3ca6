//! The Python package. Its tests are in `tests/python`, and need only Python's own library.

use std::path::Path;
use std::process::Command;

use harness::{Trial, run, trial};

use crate::{is_installed, repository, rig};

/// The made-up hosts of a job meet at this address, in a network namespace of the test's own.
const ADDRESS: &str = "10.9.0.1";

pub fn trials() -> Vec<Trial> {
    let has_python = is_installed("python3");
    let has_hosts =
        has_python && in_own_network("true").output().is_ok_and(|it| it.status.success());
    let has_torch = has_hosts && is_installed("torchrun");
    let tests = [
        ("the_python_commands_work", has_python, "test_commands"),
        ("preflight_works_alone", has_hosts, "test_preflight.Alone"),
        ("preflight_works_among_workers", has_hosts, "test_preflight.WithoutTorch"),
        ("preflight_works_under_torchrun", has_torch, "test_preflight.Torch"),
    ];
    let of_checkout = |(name, can_run, tests): (&str, bool, &'static str)| {
        trial(name, can_run, move || {
            let mut python =
                if has_hosts { in_own_network("python3") } else { Command::new("python3") };
            let own = harness::binary().parent().unwrap().to_owned();
            let path = std::env::var_os("PATH").unwrap_or_default();
            let path = std::env::join_paths([own].into_iter().chain(std::env::split_paths(&path)));
            python.env("PYTHONPATH", repository().join("python")).env("PATH", path.unwrap());
            run_tests(&mut python, &repository().join("tests/python"), &[tests]);
        })
    };
    tests.map(of_checkout).into()
}

fn in_own_network(program: &str) -> Command {
    let script = format!(
        "PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; ip address add {ADDRESS} dev lo; exec \"$@\""
    );
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "sh", "-ec", &script, "sh", program]);
    unshare
}

/// `folder` has the tests, and `names` chooses among them.
pub fn run_tests(python: &mut Command, folder: &Path, names: &[&str]) {
    python.args(["-m", "unittest"]).args(names).current_dir(folder);
    python.env("PYTHONDONTWRITEBYTECODE", "1").env("BUSMARK_TEST_ADDRESS", ADDRESS);
    python.env("BUSMARK_TEST_STANDINS", rig::library_folder());
    python.env("BUSMARK_TEST_FAULTY_LIBRARY", harness::test_library("faulty-mpi"));
    let log = run(python).exits(0).stderr;
    assert!(log.contains("\nRan ") && !log.contains("\nRan 0 "), "{log}");
}
