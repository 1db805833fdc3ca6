//! Makes a tarball and a wheel whose binary needs only glibc 2.17, by linking against that release.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const GLIBC: [u32; 2] = [2, 17];
const MAX_BINARY_BYTES: u64 = 15_000_000;
const C_RUNTIME: [&str; 8] = [
    "ld-linux",
    "libc.so",
    "libdl.so",
    "libgcc_s.so",
    "libm.so",
    "libpthread.so",
    "librt.so",
    "libutil.so",
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/busmark"),
    ("fish", "share/fish/vendor_completions.d/busmark.fish"),
    ("zsh", "share/zsh/site-functions/_busmark"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A root with glibc 2.17's libraries [default: conda-forge's, fetched with micromamba]
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,

    /// Only check this binary's symbol versions, libraries and size
    #[arg(long, value_name = "BINARY", conflicts_with = "sysroot")]
    check: Option<PathBuf>,

    /// Also make a manylinux wheel for pip, with maturin
    #[arg(long, conflicts_with = "check")]
    wheel: bool,

    /// Try the packaging quickly: build without optimising, and so leave the size unchecked
    #[arg(long, conflicts_with = "check")]
    debug: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if let Some(binary) = arguments.check {
        return check(&binary).and_then(|()| check_size(&binary));
    }
    let target = absolute(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))?;
    let sysroot = match arguments.sysroot {
        Some(sysroot) => absolute(sysroot)?,
        None => fetch_sysroot(&target.join("glibc-2.17"))?,
    };
    let wheels = arguments.wheel.then(|| target.join("dist/wheels"));
    let binary = build(&sysroot, &target, arguments.debug, wheels.as_deref())?;
    check(&binary)?;
    if !arguments.debug {
        check_size(&binary)?;
    }
    println!("{}", pack(&binary, &target.join("dist"))?.display());
    if let Some(folder) = wheels {
        for wheel in fs::read_dir(folder)? {
            println!("{}", wheel?.path().display());
        }
    }
    Ok(())
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn fetch_sysroot(prefix: &Path) -> Result<PathBuf> {
    let sysroot = prefix.join(format!("{ARCH}-conda-linux-gnu/sysroot"));
    if !sysroot.exists() {
        let platform = if ARCH == "x86_64" { "64" } else { ARCH };
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"]);
        // A newer system's libgcc_s needs a newer glibc, so this one comes along.
        micromamba.arg(prefix).args([&format!("sysroot_linux-{platform}=2.17"), "libgcc"]);
        output(&mut micromamba).context("install micromamba, or give a --sysroot")?;
    }
    Ok(sysroot)
}

/// Only the last link differs from an ordinary release build, whose work is reused. Given a folder for
/// `wheels`, maturin runs that build, and leaves only its wheel there.
fn build(sysroot: &Path, target: &Path, debug: bool, wheels: Option<&Path>) -> Result<PathBuf> {
    let root = sysroot.display();
    ensure!(sysroot.join("usr/lib64/Scrt1.o").exists(), "{root} has no usr/lib64/Scrt1.o");
    // gcc would otherwise prefer the host's start-up files and libraries to the sysroot's.
    let flags = [
        format!("--sysroot={root}"),
        format!("-B{root}/usr/lib64"),
        format!("-L{root}/usr/lib64"),
        "-Wl,--allow-shlib-undefined".into(),
    ];
    let mut cargo = Command::new(if wheels.is_some() { "maturin" } else { env!("CARGO") });
    if let Some(folder) = wheels {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        cargo
            .args(["build", "--compatibility", "manylinux2014", "--auditwheel", "check", "--out"])
            .arg(folder);
        cargo.args(debug.then_some("--compression-method=stored"));
    } else {
        cargo.args(["rustc", "--bin", "busmark"]);
    }
    // A folder of its own keeps an unoptimised build from replacing the one that tests run.
    let (profile, target, binary) = if debug {
        let quick = "--config profile.dev.opt-level=0 --config profile.dev.debug=false";
        (quick, target.join("packaging"), "debug/busmark")
    } else {
        ("--release", target.into(), "release/busmark")
    };
    cargo.args(profile.split(' '));
    cargo.arg("--target-dir").arg(&target).arg("--");
    output(cargo.args(flags.map(|flag| format!("-Clink-arg={flag}"))))?;
    Ok(target.join(binary))
}

fn check(binary: &Path) -> Result<()> {
    let mut readelf = Command::new("readelf");
    readelf.env("LC_ALL", "C").args(["--wide", "--dynamic", "--version-info"]).arg(binary);
    let elf = output(&mut readelf)?;
    let name = binary.display();

    let needed = elf.lines().filter(|line| line.contains("(NEEDED)"));
    for library in needed.filter_map(|line| line.split(['[', ']']).nth(1)) {
        let is_runtime = C_RUNTIME.iter().any(|known| library.starts_with(known));
        ensure!(is_runtime, "{name} links {library}, which is no part of the C runtime");
    }
    let versions =
        elf.split("Name: GLIBC_").skip(1).filter_map(|rest| rest.split_whitespace().next());
    // A version without numbers, such as ABI_DT_RELR, is newer than all that have them.
    let numbers = |version: &&str| -> Vec<u32> {
        version.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).collect()
    };
    let newest = versions.max_by_key(numbers).with_context(|| format!("{name} names no glibc"))?;
    ensure!(numbers(&newest)[..] <= GLIBC[..], "{name} needs glibc {newest}, newer than 2.17");
    eprintln!("{name} needs glibc {newest} and only the C runtime");
    Ok(())
}

fn check_size(binary: &Path) -> Result<()> {
    let name = binary.display();
    let bytes = fs::metadata(binary)?.len();
    ensure!(bytes < MAX_BINARY_BYTES, "{name} has {bytes} bytes; the limit is {MAX_BINARY_BYTES}");
    eprintln!("{name} has {bytes} bytes");
    Ok(())
}

/// The tarball's folder is laid out like `/usr/local`.
fn pack(binary: &Path, folder: &Path) -> Result<PathBuf> {
    let version = output(Command::new(binary).arg("--version"))?;
    let name = format!("{}-{ARCH}-linux", version.trim().replace(' ', "-"));
    let root = folder.join(&name);
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    let place = |path: &str| -> Result<PathBuf> {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&root))?;
        Ok(path)
    };
    fs::copy(binary, place("bin/busmark")?)?;
    output(Command::new(binary).args(["man", "--directory"]).arg(place("share/man/man1")?))?;
    for (shell, path) in COMPLETIONS {
        fs::write(place(path)?, output(Command::new(binary).args(["completions", shell]))?)?;
    }
    let manual = place("share/doc/busmark")?;
    fs::create_dir(&manual)?;
    let texts = ["LICENSE", "README.md", "docs"].into_iter().filter(|it| Path::new(it).exists());
    output(Command::new("cp").arg("-R").args(texts).arg(manual))?;

    let tarball = folder.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-czf"]).arg(&tarball);
    output(tar.arg("-C").arg(folder).arg(name))?;
    Ok(tarball)
}
