//! Checks the bindings against the real `<infiniband/verbs.h>`, by having a C compiler assert what
//! the Rust compiler made of them.

use std::io::Write;
use std::mem::offset_of;
use std::path::Path;
use std::process::{Command, Stdio};

#[path = "../../src/backends/verbs/abi.rs"]
#[allow(dead_code, reason = "only its layout is of use here")]
mod abi;
use abi::*;

pub fn all() -> Vec<harness::Trial> {
    harness::trials![is_installed(); the_bindings_match_the_header]
}

const ABI: &str = include_str!("../../src/backends/verbs/abi.rs");
const LIBRARY: &str = include_str!("../../src/backends/verbs/library.rs");

const PRELUDE: &str = "#include <stddef.h>
#include <infiniband/verbs.h>
#define SAME(a, b) __builtin_types_compatible_p(a, b)
typedef int c_int; typedef unsigned c_uint; typedef char c_char; typedef void c_void;
typedef uint8_t u8; typedef uint16_t u16; typedef uint64_t u64; typedef size_t usize;
";

fn is_installed() -> bool {
    Path::new("/usr/include/infiniband/verbs.h").exists()
}

fn assertion(condition: String) -> String {
    format!("_Static_assert({condition}, \"{condition}\");\n")
}

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// For each struct: whether we have all of it or only its start, and the fields that we use.
macro_rules! layouts {
    ($($name:ident $size:tt { $($field:ident)* })+) => {{
        let (mut checks, mut fields) = (String::new(), 0);
        $(
            let c = concat!("struct ", stringify!($name));
            let (relation, size) = (stringify!($size), size_of::<$name>());
            checks += &assertion(format!("sizeof({c}) {relation} {size}"));
            $(
                let path = match (stringify!($name), stringify!($field)) {
                    ("ibv_send_wr", field @ ("remote_addr" | "rkey")) => format!("wr.rdma.{field}"),
                    (_, field) => field.into(),
                };
                let (offset, size) = (offset_of!($name, $field), size_of_field(|s: &$name| &s.$field));
                checks += &assertion(format!("offsetof({c}, {path}) == {offset}"));
                checks += &assertion(format!("sizeof((({c} *)0)->{path}) == {size}"));
                fields += 1;
            )*
        )+
        (checks, fields)
    }};
}

fn structs() -> String {
    let (checks, fields) = layouts! {
        ibv_context_ops == { poll_cq post_send post_recv }
        ibv_context >= { ops }
        ibv_qp >= { qp_num }
        ibv_mr == { lkey rkey }
        ibv_device_attr == {
            max_mr_size max_qp max_qp_wr max_cqe max_qp_rd_atom max_qp_init_rd_atom phys_port_cnt
        }
        ibv_port_attr >= { state active_mtu gid_tbl_len max_msg_sz pkey_tbl_len lid link_layer flags }
        ibv_global_route == { dgid sgid_index hop_limit traffic_class }
        ibv_ah_attr == { grh dlid sl is_global port_num }
        ibv_qp_cap == { max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data }
        ibv_qp_init_attr == { send_cq recv_cq cap qp_type }
        ibv_qp_attr == {
            qp_state path_mtu rq_psn sq_psn dest_qp_num qp_access_flags ah_attr pkey_index max_rd_atomic
            max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry
        }
        ibv_sge == { addr length lkey }
        ibv_send_wr == { wr_id next sg_list num_sge opcode send_flags imm_data remote_addr rkey }
        ibv_recv_wr == { wr_id sg_list num_sge }
        ibv_wc == { wr_id status vendor_err imm_data }
        ibv_ece == { vendor_id options }
    };
    assert_eq!(fields, ABI.matches("\n    pub ").count(), "a field is missing from the list");
    checks
}

/// Their values are written alike in both languages.
fn constants() -> String {
    let constant = |line: &str| {
        let (name, rest) = line.strip_prefix("pub(super) const ")?.split_once(": ")?;
        let value = rest.split_once(" = ")?.1.trim_end_matches(';');
        Some(assertion(format!("{name} == ({value})")))
    };
    let checks: Vec<_> = ABI.lines().filter_map(constant).collect();
    assert_eq!(checks.len(), ABI.matches(" const IBV_").count());
    checks.concat()
}

fn c_type(rust: &str) -> String {
    match rust.trim().split_once(' ') {
        Some(("*mut", "[u64; 2]")) => "union ibv_gid *".into(),
        Some(("*mut", "ibv_port_attr")) => "struct _compat_ibv_port_attr *".into(),
        Some(("*mut", pointee)) => format!("{} *", c_type(pointee)),
        Some(("*const", pointee)) => format!("const {} *", c_type(pointee)),
        _ if rust.trim().starts_with("ibv_") => format!("struct {}", rust.trim()),
        _ => rust.trim().into(),
    }
}

/// From the rows of the table, such as `ibv_dereg_mr: fn(*mut ibv_mr) -> c_int;`.
fn functions() -> String {
    let function = |line: &str| {
        let (name, rest) = line.trim().strip_prefix("ibv_")?.split_once(": fn(")?;
        let (arguments, output) = rest.trim_end_matches(';').split_once(')')?;
        let arguments: Vec<_> = arguments.split(',').map(c_type).collect();
        let output = output.strip_prefix(" -> ").map_or("void".into(), c_type);
        Some(assertion(format!(
            "SAME(__typeof__(ibv_{name}), {output} ({}))",
            arguments.join(", ")
        )))
    };
    let checks: Vec<_> = LIBRARY.lines().filter_map(function).collect();
    assert_eq!(checks.len(), LIBRARY.matches(": fn(*").count());
    checks.concat()
}

/// The compiler's errors.
fn compile(checks: &str) -> String {
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    compiler.stdin.take().unwrap().write_all([PRELUDE, checks].concat().as_bytes()).unwrap();
    String::from_utf8_lossy(&compiler.wait_with_output().unwrap().stderr).into()
}

fn the_bindings_match_the_header() {
    let checks = structs() + &constants() + &functions();
    let errors = compile(&checks);
    assert!(errors.is_empty(), "{errors}");
    for (right, wrong) in [
        ("ibv_wc, status) == 8", "ibv_wc, status) == 12"),
        ("IBV_WR_RDMA_READ == (4)", "IBV_WR_RDMA_READ == (3)"),
        ("c_void *, usize, u64, c_uint", "c_void *, usize, c_uint, u64"),
    ] {
        assert!(compile(&checks.replace(right, wrong)).contains(wrong), "{wrong} went unnoticed");
    }
}
