//! Each way to install busmark gives a binary that works outside the checkout.
//!
//! They share one folder of unoptimised builds, to stay within minutes. The size of the optimised
//! binary is held to its limit by `cargo xtask dist`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Finished, Trial, run, trials};

use crate::{is_installed, repository};

pub fn trials() -> Vec<Trial> {
    let is_wanted = std::env::var_os("BUSMARK_TEST_BUILDS").is_some();
    let mut all = trials![is_wanted && is_installed("micromamba") && is_installed("maturin"); the_tarball_and_the_wheel_run_on_glibc_2_17];
    all.extend(trials![is_wanted && is_installed("git"); the_package_and_a_git_url_install]);
    all
}

fn target() -> PathBuf {
    harness::binary().ancestors().nth(2).unwrap().into()
}

/// Without the harness's deadline, which a build on a busy machine may pass.
fn cargo(arguments: &str, paths: &[&Path]) -> Finished {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(arguments.split(' ')).args(paths);
    let output = cargo.env("CARGO_TARGET_DIR", target()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Finished { status: output.status.code(), stdout, stderr }
}

fn unpack(tarball: &Path, folder: &Path) {
    run(Command::new("tar")
        .args(["--strip-components=1", "-xzf"])
        .arg(tarball)
        .current_dir(folder))
    .exits(0);
}

/// `start` is the binary, or a loader with its arguments and then the binary.
fn assert_works_alone(start: &[&Path]) {
    let elsewhere = tempfile::tempdir().unwrap();
    let busmark = |arguments: &str| {
        let mut command = Command::new(start[0]);
        run(command
            .args(&start[1..])
            .args(arguments.split(' '))
            .env_clear()
            .current_dir(&elsewhere))
    };
    // An unoptimised build takes half a minute at the default size.
    let checked = busmark("check --size 1M -o page.html --format json");
    // This machine may be busy, or its settings may fail a rule.
    assert!(matches!(checked.status, Some(0 | 1)), "{}", checked.stderr);
    assert!(checked.json()["check"]["checked_bytes"].as_u64() > Some(0));
    assert!(fs::read_to_string(elsewhere.path().join("page.html")).unwrap().contains("<style>"));

    let dynamic = run(Command::new("readelf").arg("--dynamic").args(start.last())).exits(0).stdout;
    let needed: Vec<_> = dynamic.lines().filter(|line| line.contains("(NEEDED)")).collect();
    let runtime =
        ["[ld-linux", "[libc.", "[libdl.", "[libgcc_s.", "[libm.", "[libpthread.", "[librt."];
    let is_runtime = |line: &&str| runtime.iter().any(|name| line.contains(name));
    assert!(!needed.is_empty() && needed.iter().all(is_runtime), "{needed:?}");
}

/// One build serves both.
fn the_tarball_and_the_wheel_run_on_glibc_2_17() {
    let made = cargo("xtask dist --debug --wheel", &[]).exits(0).stdout;
    let (tarball, wheel) = made.trim().split_once('\n').expect(&made);
    let folder = tempfile::tempdir().unwrap();
    unpack(Path::new(tarball), folder.path());
    for file in ["man/man1/busmark.1", "bash-completion/completions/busmark", "doc/busmark/LICENSE"]
    {
        assert!(folder.path().join("share").join(file).is_file(), "{file}");
    }
    let binary = folder.path().join("bin/busmark");

    let prefix = target().join("glibc-2.17");
    let old = prefix.join(format!("{}-conda-linux-gnu/sysroot/lib64", std::env::consts::ARCH));
    let libraries = PathBuf::from(std::env::join_paths([&old, &prefix.join("lib")]).unwrap());
    let environment = tempfile::tempdir().unwrap();
    for binary in [binary, install_wheel(wheel, environment.path())] {
        assert_works_alone(&[
            &old.join("ld-2.17.so"),
            "--library-path".as_ref(),
            &libraries,
            &binary,
        ]);
    }

    let ordinary = cargo("xtask dist --check", &[&harness::binary()]).exits(1);
    assert!(ordinary.stderr.contains("newer than 2.17"), "{}", ordinary.stderr);
}

/// Tries the Python package in a fresh virtual environment, and returns the binary there.
fn install_wheel(wheel: &str, environment: &Path) -> PathBuf {
    assert!(wheel.contains("manylinux_2_17_"), "{wheel}");
    run(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(environment)).exits(0);
    let (python, tests) = (environment.join("bin/python"), environment.join("tests"));
    let mut pip = Command::new("python3");
    run(pip.args(["-m", "pip", "--python"]).arg(&python).args(["install", "--no-index", wheel]))
        .exits(0);

    // Neither the checkout nor any busmark on the PATH may stand in for the wheel's.
    run(Command::new("cp").arg("-R").arg(repository().join("tests/python")).arg(&tests)).exits(0);
    let names =
        ["test_commands", "-k", "whole_report", "-k", "other_commands", "-k", "typed_keyword"];
    crate::python::run_tests(Command::new(python).env_clear(), &tests, &names);
    environment.join("bin/busmark")
}

fn install(source: &str, paths: &[&Path], builds: &Path) {
    let root = tempfile::tempdir().unwrap();
    let quick = "--debug --config profile.dev.opt-level=0 --config profile.dev.debug=false";
    let places = ["--root".as_ref(), root.path(), "--target-dir".as_ref(), builds];
    cargo(&format!("install --locked {quick} {source}"), &[paths, &places].concat()).exits(0);
    assert_works_alone(&[&root.path().join("bin/busmark")]);
}

fn the_package_and_a_git_url_install() {
    let builds = target().join("packaging");
    cargo("package --no-verify --allow-dirty --target-dir", &[&builds]).exits(0);
    let sources = tempfile::tempdir().unwrap();
    let package = format!("package/busmark-{}.crate", env!("CARGO_PKG_VERSION"));
    unpack(&builds.join(package), sources.path());
    install("--path", &[sources.path()], &builds);

    // A repository of its own holds the tree as it is now, committed or not.
    let store = builds.join("busmark.git");
    let identity = "-c user.name=busmark -c user.email=busmark@localhost -c commit.gpgsign=false";
    for step in ["init --quiet", "add --all", "commit --quiet --allow-empty --no-verify -m tree"] {
        let mut git = Command::new("git");
        git.current_dir(repository()).env("GIT_DIR", &store).env("GIT_WORK_TREE", repository());
        run(git.args(identity.split(' ')).args(step.split(' '))).exits(0);
    }
    install("--git", &[format!("file://{}", store.display()).as_ref()], &builds);
}
