//! Compiles `kernels/busmark.cu` for every target that the binary embeds.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const CLANG: &str = "clang-22";
/// Each NVIDIA target with the oldest PTX version that has what its kernels use.
const PTX_TARGETS: [(&str, &str); 2] = [("sm_50", "ptx60"), ("sm_90", "ptx80")];

pub fn compile_all(check: bool) -> Result<()> {
    for (architecture, version) in PTX_TARGETS {
        let flags = format!(
            "-x cuda --cuda-gpu-arch={architecture} --cuda-feature=+{version} -nocudainc -nocudalib -S"
        );
        settle(&format!("{architecture}.ptx"), &tidy_ptx(compile(&flags)?)?, check)?;
    }
    Ok(())
}

fn compile(flags: &str) -> Result<Vec<u8>> {
    let common = "--cuda-device-only -std=c++20 -O3 -Wall -Werror -Wno-unknown-cuda-version \
                  -fuse-cuid=none -fno-ident kernels/busmark.cu -o -";
    let arguments = flags.split_whitespace().chain(common.split_whitespace());
    let output = Command::new(CLANG).args(arguments).output();
    let output = output.context("the kernels need Debian's clang-22, lld-22 and llvm-22")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// Comments and indentation are a third of the text, and would be embedded with it.
fn tidy_ptx(ptx: Vec<u8>) -> Result<Vec<u8>> {
    let ptx = String::from_utf8(ptx)?;
    ensure!(!ptx.contains(".local"), "a kernel keeps data in local memory, which is slow");
    let code = ptx.lines().map(|line| line.split("//").next().unwrap_or_default());
    let lines = code.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n");
    Ok(lines.filter(|line| line != "\n").collect::<String>().into_bytes())
}

fn settle(name: &str, compiled: &[u8], check: bool) -> Result<()> {
    let path = format!("kernels/compiled/{name}");
    if fs::read(&path).is_ok_and(|committed| committed == compiled) {
        return Ok(());
    }
    ensure!(!check, "{path} does not match its source; run `cargo xtask kernels`");
    println!("{path}: {} bytes", compiled.len());
    Ok(fs::write(path, compiled)?)
}
