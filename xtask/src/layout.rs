//! Checks that `abi.rs` lays the kernels' arguments out as the kernels do.
//!
//! Its structs are rewritten in C++, whose rules `repr(C)` follows. Each field and constant then
//! becomes a `static_assert`, which clang compiles with the kernels, for both vendors.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::kernels::CLANG;

const ABI: &str = "src/backends/gpu/abi.rs";
const TARGETS: [&str; 2] = [
    "-x cuda --cuda-gpu-arch=sm_50 -nocudainc -nocudalib",
    "-x hip --offload-arch=gfx942 -nogpuinc -nogpulib",
];

/// A field that groups several of the kernels', by its parts and their names there.
const GROUPS: [(&str, &[(&str, &str)]); 3] = [
    ("extent", &[("[0]", "extent_begin"), ("[1]", "extent_end")]),
    ("payload", &[("[0]", "payload_begin"), ("[1]", "payload_end")]),
    (
        "strides",
        &[
            (".block", "block_stride"),
            (".wave", "wave_stride"),
            (".unroll", "unroll_stride"),
            (".sweep", "sweep_stride"),
        ],
    ),
];
/// The kernels have no structs of these names. `GROUPS` and `FACTS` cover their fields.
const ONLY_IN_RUST: [&str; 2] = ["Strides", "Results"];
const FACTS: [&str; 11] = [
    "__builtin_offsetof(rust::Results, worked_blocks) == WORKED_BLOCKS_OFFSET",
    "rust::SWEEP_THREADS == SWEEP_THREADS",
    "rust::SWEEP_SAMPLES == SWEEP_SAMPLES",
    "rust::SWEEP_MOST_COUNTED == SWEEP_MOST_COUNTED",
    "rust::CHECKSUM_SLOTS == CHECKSUM_SLOTS",
    "rust::CHECKSUM_SLOT_BYTES == CHECKSUM_SLOT_BYTES",
    "rust::ON_CHIP_THREADS == TILE_THREADS",
    "rust::ON_CHIP_TILE_BYTES == TILE_UNITS * sizeof(Unit)",
    "__builtin_offsetof(rust::Results, checksums) == 0",
    "sizeof(rust::Results::checksums) == CHECKSUM_SLOTS * CHECKSUM_SLOT_BYTES",
    // `run_table` leaves its end 8 bytes behind its start.
    "__builtin_offsetof(rust::Results, end) == __builtin_offsetof(rust::Results, not_start) + 8",
];

pub fn run() -> Result<()> {
    check(&std::fs::read_to_string(ABI)?, Path::new("kernels"))
}

fn check(abi: &str, kernels: &Path) -> Result<()> {
    let source = assertions(abi)?;
    for target in TARGETS {
        let mut clang = Command::new(CLANG);
        clang.args(target.split(' ')).arg("-I").arg(kernels);
        clang.args("--cuda-device-only -std=c++20 -fsyntax-only -w -".split(' '));
        let child = clang.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.context("the kernels need Debian's clang-22")?;
        child.stdin.take().context("it is piped")?.write_all(source.as_bytes())?;
        let output = child.wait_with_output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{ABI} and the kernels disagree:\n{errors}");
    }
    Ok(())
}

fn assertions(abi: &str) -> Result<String> {
    let (mut rust, mut facts) = (String::new(), FACTS.map(String::from).to_vec());
    for constant in abi.lines().filter_map(|line| line.strip_prefix("pub(super) const ")) {
        let (name, value) = constant
            .split_once(':')
            .zip(constant.split_once('='))
            .map(|(n, v)| (n.0, v.1))
            .context("a constant has no value")?;
        writeln!(rust, "constexpr u64 {name} = {value}")?;
    }
    let structs: Vec<_> = abi.split("#[repr(C)]").skip(1).collect();
    ensure!(structs.len() == abi.matches(" struct ").count(), "a struct is not `repr(C)`");
    for text in structs {
        let declared = text.split_once(" struct ").and_then(|(_, rest)| rest.split_once(" {"));
        let (name, body) = declared.context("`repr(C)` is not on a struct")?;
        let lines = body.lines().take_while(|line| *line != "}").map(str::trim);
        writeln!(rust, "struct {name} {{")?;
        let is_shared = !ONLY_IN_RUST.contains(&name);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with("//")) {
            let field = line.strip_prefix("pub ").and_then(|field| field.split_once(": "));
            let (field, kind) = field.with_context(|| format!("cannot read `{line}`"))?;
            writeln!(rust, "  {};", declaration(field, kind.trim_end_matches(',')))?;
            facts.extend(facts_of(name, field).into_iter().filter(|_| is_shared));
        }
        writeln!(rust, "}};")?;
        facts.extend(is_shared.then(|| format!("sizeof(rust::{name}) == sizeof({name})")));
    }
    let facts: String = facts.iter().map(|fact| format!("static_assert({fact});\n")).collect();
    Ok(format!("#include \"busmark.cu\"\nnamespace rust {{\n{rust}}}\n{facts}"))
}

/// Such as `u32 keys[16][4]` for `[[u32; 4]; 16]`.
fn declaration(name: &str, kind: &str) -> String {
    let array = kind.strip_prefix('[').and_then(|kind| kind.strip_suffix(']')?.rsplit_once("; "));
    match array {
        Some((element, count)) => declaration(&format!("{name}[{count}]"), element),
        None => format!("{} {name}", kind.replace("AtomicU", "u")),
    }
}

/// That the field has the same offset and size on both sides.
fn facts_of(owner: &str, field: &str) -> Vec<String> {
    let whole = [("", field)];
    let parts = GROUPS.iter().find(|group| group.0 == field).map_or(&whole[..], |group| group.1);
    let facts = |(part, theirs): &(&str, &str)| {
        let ours = format!("{field}{part}");
        [
            format!(
                "__builtin_offsetof(rust::{owner}, {ours}) == __builtin_offsetof({owner}, {theirs})"
            ),
            format!("sizeof(rust::{owner}::{ours}) == sizeof({owner}::{theirs})"),
        ]
    };
    parts.iter().flat_map(facts).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The complaint after `right` has become `wrong` in one file. None changes a struct's size.
    fn complaint(file: &str, right: &str, wrong: &str) -> Option<String> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let copy = tempfile::tempdir().unwrap();
        let kernels = fs::read_dir(root.join("kernels")).unwrap().map(|file| file.unwrap().path());
        for path in kernels.filter(|path| path.is_file()).chain([root.join(ABI)]) {
            let mut text = fs::read_to_string(&path).unwrap();
            if path.ends_with(file) {
                assert!(text.contains(right), "{file} has no {right:?}");
                text = text.replacen(right, wrong, 1);
            }
            fs::write(copy.path().join(path.file_name().unwrap()), text).unwrap();
        }
        let abi = fs::read_to_string(copy.path().join("abi.rs")).unwrap();
        check(&abi, copy.path()).err().map(|error| error.to_string())
    }

    #[test]
    fn a_mistake_on_either_side_is_named() {
        assert_eq!(complaint("abi.rs", "", ""), None);
        for (file, right, wrong, name) in [
            ("mover.cuh", "blocks, passes", "passes, blocks", "Move, passes"),
            ("mover.cuh", "block_stride, wave_stride", "wave_stride, block_stride", "strides.wave"),
            ("gate.cuh", "open, expired", "expired, open", "Gate, open"),
            (
                "abi.rs",
                "pub ours: u64,\n    pub theirs",
                "pub theirs: u64,\n    pub ours",
                "theirs",
            ),
            ("abi.rs", "pub units: u64", "pub units: u32", "Stencil::units"),
            ("abi.rs", "SLOTS: usize = 64", "SLOTS: usize = 32", "CHECKSUM_SLOTS"),
            ("abi.rs", "#[repr(C)]", "", "not `repr(C)`"),
        ] {
            let complaint = complaint(file, right, wrong).expect(wrong);
            assert!(complaint.contains(name), "{complaint}");
        }
    }
}
