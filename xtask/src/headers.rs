//! Checks the CUDA, cuFile, HIP, HSA and NCCL bindings against the vendors' headers.
//!
//! Every function table, C constant and C struct in the GPU back end's source becomes a
//! `static_assert`, which clang compiles with the real headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

const BACK_END: &str = "src/backends/gpu";
/// Its structs are the kernels', not a vendor's.
const KERNEL_ARGUMENTS: &str = "abi.rs";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of cuda.h [default: $BUSMARK_CUDA_INCLUDE]
    #[arg(long, value_name = "DIR")]
    cuda: Option<PathBuf>,
    /// The folder of hip/ and hsa/ [default: $BUSMARK_HIP_INCLUDE]
    #[arg(long, value_name = "DIR")]
    hip: Option<PathBuf>,
    /// The folder of nccl.h, and of empty CUDA headers for it [default: $BUSMARK_NCCL_INCLUDE]
    #[arg(long, value_name = "DIR")]
    nccl: Option<PathBuf>,
}

struct Vendor {
    /// The file of its dialect.
    file: &'static str,
    /// Its place wherever the source gives a name for each vendor.
    column: usize,
    variable: &'static str,
    includes: &'static str,
    /// Mistakes that the check must notice: the right text, a wrong one, and the name to blame.
    mistakes: &'static [[&'static str; 3]],
}

const CUDA: Vendor = Vendor {
    file: "cuda.rs",
    column: 0,
    variable: "BUSMARK_CUDA_INCLUDE",
    includes: "#include <cuda.h>\n#include <cufile.h>\nusing Counters = CUfileStatsLevel3_t;\n",
    mistakes: &[
        ["WARP_SIZE: c_int = 10", "WARP_SIZE: c_int = 11", "CU_DEVICE_ATTRIBUTE_WARP_SIZE"],
        ["NOT_READY: Code = 600", "NOT_READY: Code = 601", "CUDA_ERROR_NOT_READY"],
        ["fn(*mut f32,", "fn(*mut u32,", "cuEventElapsedTime"],
        ["fn(u64, u64, usize, Handle)", "fn(u64, u64, Handle)", "cuMemcpyAsync"],
        ["\"cuMemFree_v2\"", "\"cuMemFree\"", "cuMemFree"],
        ["_between: [u64; 9]", "_between: [u64; 8]", "n_total_writes"],
        ["u64, usize, i64, i64) -> isize", "u64, usize, i64) -> isize", "cuFileRead"],
    ],
};

const HIP: Vendor = Vendor {
    file: "hip.rs",
    column: 1,
    variable: "BUSMARK_HIP_INCLUDE",
    includes: "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n\
               #include <hip/hip_runtime_api.h>\n#include <hsa/hsa_ext_amd.h>\n\
               using CUmemLocation = hipMemLocation; using CUmemAccessDesc = hipMemAccessDesc;\n\
               using CUmemAllocationProp = hipMemAllocationProp;\n\
               using CUmemcpyAttributes = hipMemcpyAttributes;\n\
               using Visitor = hsa_status_t (*)(hsa_agent_t, void*); using Allocator = void* (*)(size_t);\n",
    mistakes: &[
        ["NoCU: c_int = 1024", "NoCU: c_int = 3", "hipMemcpyDeviceToDeviceNoCU"],
        ["fn(*mut usize, c_int)", "fn(*mut u32, c_int)", "hipDeviceTotalMem"],
        ["usize, c_int, Handle)", "usize, Handle, c_int)", "hipMemcpyAsync"],
        ["[u64; 145]", "[u64; 144]", "gcnArchName"],
        ["_before: [u64; 4]", "_before: [u64; 3]", "agentOwner"],
    ],
};

const NCCL: Vendor = Vendor {
    file: "nccl_library.rs",
    column: 0,
    variable: "BUSMARK_NCCL_INCLUDE",
    includes: "#include <stddef.h>\n#include <stdint.h>\nusing cudaStream_t = struct CUstream_st*;\n\
               using cudaEvent_t = struct CUevent_st*;\n\
               #include <nccl.h>\nusing UniqueId = ncclUniqueId;\n",
    mistakes: &[
        ["c_int, UniqueId, c_int)", "UniqueId, c_int, c_int)", "ncclCommInitRank"],
        ["send: fn(u64, usize,", "send: fn(u64, c_int,", "ncclSend"],
        ["[u8; 128]", "[u8; 64]", "ncclUniqueId"],
        ["    Max,\n    Min,", "    Min,\n    Max,", "ncclMin"],
    ],
};
const NCCL_SOURCES: [&str; 2] =
    ["src/backends/collective/nccl_library.rs", "src/integrity/operands.rs"];

/// `same<Rust, C>` holds if a call passes the two alike. The sign of an integer makes no odds.
const PRELUDE: &str = "
#include <stddef.h>
#include <stdint.h>
#define QUOTED(name) #name
#define EXPANDED(name) QUOTED(name)
struct Handle;
using u8 = uint8_t; using u32 = uint32_t; using u64 = uint64_t; using usize = size_t;
using f32 = float; using c_char = char; using c_int = int; using c_uint = unsigned;
using i64 = int64_t; using isize = ptrdiff_t; using c_void = void; using Code = int;
template <class T> constexpr bool whole = __is_integral(T) || __is_enum(T);
template <class R, class C> constexpr bool same = [] {
  if constexpr (whole<R> && whole<C>) return sizeof(R) == sizeof(C);
  else return __is_same(R, C);
}();
template <class C> constexpr bool same<Handle, C*> = __is_class(C);
template <> constexpr bool same<u64, void*> = true;
template <> constexpr bool same<Handle, unsigned long long> = true;
template <> constexpr bool same<u64, const void*> = true;
template <> constexpr bool same<u8*, void*> = true;
template <class R, class C> constexpr bool same<R*, C*> =
  (!__is_const(R) || __is_const(C)) && same<__remove_const(R), __remove_const(C)>;
template <class R, class... Rs, class C, class... Cs> constexpr bool same<R(Rs...), C(Cs...)> = [] {
  if constexpr (sizeof...(Rs) == sizeof...(Cs)) return same<R, C> && (same<Rs, Cs> && ...);
  else return false;
}();
";

pub fn run(arguments: Arguments) -> Result<()> {
    let of_nccl = Result::<String, _>::from_iter(NCCL_SOURCES.map(std::fs::read_to_string))?;
    for (vendor, source, folder) in [
        (CUDA, source_without([HIP.file, "hsa.rs"])?, arguments.cuda),
        // No package has the header of hipFile.
        (HIP, source_without([CUDA.file, "file.rs"])?, arguments.hip),
        (NCCL, of_nccl, arguments.nccl),
    ] {
        let folder = folder.or_else(|| std::env::var_os(vendor.variable).map(PathBuf::from));
        let unset = || format!("{} is not set; .ci/setup.d/vendors.sh sets it", vendor.variable);
        let folder = folder.with_context(unset)?;
        let checks = assertions(&source, vendor.column)?;
        if let Some(errors) = compile(&vendor, &folder, &checks)? {
            bail!("the bindings differ from the headers in {}:\n{errors}", folder.display());
        }
        prove_mistakes_are_noticed(&vendor, &folder, source)?;
        let (count, planted) = (checks.matches("static_assert").count(), vendor.mistakes.len());
        println!("{}: {count} checks hold, and {planted} planted mistakes fail", vendor.file);
    }
    Ok(())
}

fn prove_mistakes_are_noticed(vendor: &Vendor, folder: &Path, mut source: String) -> Result<()> {
    for [right, wrong, _] in vendor.mistakes {
        ensure!(source.contains(right), "the source no longer has `{right}` to plant a mistake in");
        source = source.replace(right, wrong);
    }
    let errors = compile(vendor, folder, &assertions(&source, vendor.column)?)?.unwrap_or_default();
    for [_, wrong, name] in vendor.mistakes {
        ensure!(errors.contains(&format!("wrong {name}")), "`{wrong}` went unnoticed");
    }
    Ok(())
}

fn source_without(of_other_vendor: [&str; 2]) -> Result<String> {
    let mut source = String::new();
    for entry in std::fs::read_dir(BACK_END)? {
        let path = entry?.path();
        if path.is_file()
            && !of_other_vendor.iter().chain([&KERNEL_ARGUMENTS]).any(|file| path.ends_with(file))
        {
            source += &std::fs::read_to_string(path)?;
        }
    }
    Ok(source)
}

/// The compiler's errors, if there are any.
fn compile(vendor: &Vendor, folder: &Path, checks: &str) -> Result<Option<String>> {
    let mut clang = Command::new("clang-22");
    clang.args("-x c++ -std=c++20 -fsyntax-only -w -fno-caret-diagnostics - -I".split(' '));
    let clang = clang.arg(folder).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut clang = clang.context("the check needs Debian's clang-22")?;
    let program = [vendor.includes, PRELUDE, checks].concat();
    clang.stdin.take().context("it is piped")?.write_all(program.as_bytes())?;
    let output = clang.wait_with_output()?;
    Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into()))
}

fn assertions(source: &str, column: usize) -> Result<String> {
    let mut checks = String::new();
    for table in source.split("\nfunctions!(").skip(1) {
        let rows = between(table, "{", "}")?.split(';').filter(|row| !row.trim().is_empty());
        for row in rows {
            checks +=
                &function(row, column).with_context(|| format!("reading `{}`", row.trim()))?;
        }
    }
    let lines: Vec<_> = source.lines().map(str::trim).collect();
    checks.extend(lines.windows(2).filter_map(|pair| constant(pair[0], pair[1], column)));
    if source.contains("struct UniqueId") {
        return Ok(checks + &of_nccl(source)?);
    }
    for item in source.split("\n#[repr(C)]").skip(1) {
        checks += &layout(item)?;
    }
    Ok(checks)
}

/// The size of its id, and the enums whose order gives its numbers.
fn of_nccl(source: &str) -> Result<String> {
    let bytes = between(source, "struct UniqueId(pub [u8; ", "]")?;
    let mut checks = assertion(&format!("sizeof(ncclUniqueId) == {bytes}"), "ncclUniqueId");
    for name in ["enum ElementType {", "enum Reduction {"] {
        let variants =
            between(source, name, "}")?.lines().filter_map(|line| line.trim().strip_suffix(','));
        for (number, variant) in variants.enumerate() {
            let spellings = [
                ("I", "Int"),
                ("U", "Uint"),
                ("F", "Float"),
                ("Bf", "Bfloat"),
                ("Product", "Prod"),
                ("Average", "Avg"),
            ];
            let (word, bits) =
                variant.split_at(variant.find(char::is_numeric).unwrap_or(variant.len()));
            let name = format!(
                "nccl{}{bits}",
                spellings.iter().find(|(own, _)| *own == word).map_or(word, |(_, theirs)| theirs)
            );
            checks += &assertion(&format!("{name} == {number}"), &name);
        }
    }
    Ok(checks)
}

fn between<'a>(text: &'a str, open: &str, close: &str) -> Result<&'a str> {
    let inner = text.split_once(open).and_then(|(_, rest)| rest.split_once(close));
    Ok(inner.with_context(|| format!("nothing lies between `{open}` and `{close}`"))?.0)
}

fn assertion(condition: &str, name: &str) -> String {
    format!("static_assert({condition}, \"wrong {name}\");\n")
}

fn c_type(rust: &str) -> String {
    match rust.trim().split_once(' ') {
        Some(("*mut", pointee)) => format!("{}*", c_type(pointee)),
        Some(("*const", pointee)) => format!("{} const*", c_type(pointee)),
        _ => rust.trim().replace("()", "void"),
    }
}

/// From a row like `free: fn(u64) = "cuMemFree_v2" | "hipFree"`.
fn function(row: &str, column: usize) -> Result<String> {
    let (signature, names) = row.split_once('=').context("it has no name")?;
    let names: Vec<_> = names.split('|').map(|name| name.trim().trim_matches('"')).collect();
    let name = names.get(column).unwrap_or(&names[0]);
    let parameters: Vec<_> = between(signature, "fn(", ")")?.split(',').map(c_type).collect();
    let output = signature.split_once("->").map_or("Code".into(), |(_, output)| c_type(output));
    // A name that the header redirects to a newer function is that of one with an older signature.
    let current = assertion(
        &format!("sizeof(EXPANDED({name})) == sizeof(\"{name}\")"),
        &format!("{name}: it is superseded"),
    );
    let same = format!("same<{output}({}), decltype({name})>", parameters.join(", "));
    Ok(current + &assertion(&same, name))
}

/// A constant of a C type has its vendor's name, or one for each vendor on the line before it.
fn constant(before: &str, line: &str, column: usize) -> Option<String> {
    let (name, rest) =
        line.trim_start_matches("pub(super) ").strip_prefix("const ")?.split_once(": ")?;
    let (kind, value) = rest.split_once(" = ")?;
    let quoted = before.strip_prefix("/// `").and_then(|names| names.split('`').nth(2 * column));
    let name = quoted.unwrap_or(name);
    let value = value.trim_end_matches(';').replace('_', "");
    let equal = format!("(long long)({name}) == ({value})");
    matches!(kind, "c_int" | "c_uint" | "Code").then(|| assertion(&equal, name))
}

/// Fields whose names start with an underscore only take up room.
fn layout(item: &str) -> Result<String> {
    let name = between(item, "struct ", " ")?;
    let (mut members, mut checks) = (String::new(), String::new());
    for (field, kind) in between(item, "{", "}")?.lines().filter_map(|l| l.trim().split_once(": "))
    {
        let field = field.trim_start_matches("r#");
        let kind = kind.trim_matches(['[', ']', ',']);
        let (element, count) = kind.split_once("; ").unwrap_or((kind, "1"));
        write!(members, "{} {field}[{count}]; ", c_type(element))?;
        if !field.starts_with('_') {
            let alike = format!(
                "offsetof({name}, {field}) == offsetof(rust_{name}, {field}) && \
                 sizeof({name}::{field}) == sizeof(rust_{name}::{field})"
            );
            checks += &assertion(&alike, field);
        }
    }
    let alike =
        format!("sizeof({name}) == sizeof(rust_{name}) && alignof({name}) == alignof(rust_{name})");
    Ok(format!("struct rust_{name} {{ {members}}};\n{checks}{}", assertion(&alike, name)))
}
