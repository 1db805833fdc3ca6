//! The structs and constants of `<infiniband/verbs.h>` that busmark uses, spelt as they are there.
//!
//! A field whose name starts with an underscore only takes up room. A struct that ends in `_rest`
//! is the start of one that the library owns. A test checks all of this against the real header.

#![allow(non_camel_case_types)]

use std::ffi::{c_int, c_uint, c_void};

use bytemuck::Zeroable;

pub(super) const IBV_PORT_ACTIVE: c_uint = 4;
pub(super) const IBV_LINK_LAYER_ETHERNET: u8 = 2;
pub(super) const IBV_QPF_GRH_REQUIRED: u8 = 1;
pub(super) const IBV_MTU_256: c_uint = 1;
pub(super) const IBV_MTU_4096: c_uint = 5;

pub(super) const IBV_ACCESS_LOCAL_WRITE: c_uint = 1;
pub(super) const IBV_ACCESS_REMOTE_WRITE: c_uint = 1 << 1;
pub(super) const IBV_ACCESS_REMOTE_READ: c_uint = 1 << 2;
pub(super) const IBV_ACCESS_RELAXED_ORDERING: c_uint = 1 << 20;

pub(super) const IBV_QPT_RC: c_uint = 2;
pub(super) const IBV_QPS_INIT: c_uint = 1;
pub(super) const IBV_QPS_RTR: c_uint = 2;
pub(super) const IBV_QPS_RTS: c_uint = 3;

pub(super) const IBV_QP_STATE: c_int = 1;
pub(super) const IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
pub(super) const IBV_QP_PKEY_INDEX: c_int = 1 << 4;
pub(super) const IBV_QP_PORT: c_int = 1 << 5;
pub(super) const IBV_QP_AV: c_int = 1 << 7;
pub(super) const IBV_QP_PATH_MTU: c_int = 1 << 8;
pub(super) const IBV_QP_TIMEOUT: c_int = 1 << 9;
pub(super) const IBV_QP_RETRY_CNT: c_int = 1 << 10;
pub(super) const IBV_QP_RNR_RETRY: c_int = 1 << 11;
pub(super) const IBV_QP_RQ_PSN: c_int = 1 << 12;
pub(super) const IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub(super) const IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub(super) const IBV_QP_SQ_PSN: c_int = 1 << 16;
pub(super) const IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub(super) const IBV_QP_DEST_QPN: c_int = 1 << 20;

pub(super) const IBV_WR_RDMA_WRITE: c_uint = 0;
pub(super) const IBV_WR_RDMA_WRITE_WITH_IMM: c_uint = 1;
pub(super) const IBV_WR_SEND: c_uint = 2;
pub(super) const IBV_WR_RDMA_READ: c_uint = 4;
pub(super) const IBV_SEND_SIGNALED: c_uint = 1 << 1;
pub(super) const IBV_SEND_INLINE: c_uint = 1 << 3;

pub(super) const IBV_WC_SUCCESS: c_uint = 0;
pub(super) const IBV_WC_LOC_LEN_ERR: c_uint = 1;
pub(super) const IBV_WC_LOC_QP_OP_ERR: c_uint = 2;
pub(super) const IBV_WC_LOC_PROT_ERR: c_uint = 4;
pub(super) const IBV_WC_WR_FLUSH_ERR: c_uint = 5;
pub(super) const IBV_WC_BAD_RESP_ERR: c_uint = 7;
pub(super) const IBV_WC_LOC_ACCESS_ERR: c_uint = 8;
pub(super) const IBV_WC_REM_INV_REQ_ERR: c_uint = 9;
pub(super) const IBV_WC_REM_ACCESS_ERR: c_uint = 10;
pub(super) const IBV_WC_REM_OP_ERR: c_uint = 11;
pub(super) const IBV_WC_RETRY_EXC_ERR: c_uint = 12;
pub(super) const IBV_WC_RNR_RETRY_EXC_ERR: c_uint = 13;
pub(super) const IBV_WC_REM_ABORT_ERR: c_uint = 16;
pub(super) const IBV_WC_FATAL_ERR: c_uint = 19;
pub(super) const IBV_WC_RESP_TIMEOUT_ERR: c_uint = 20;
pub(super) const IBV_WC_GENERAL_ERR: c_uint = 21;

#[repr(C)]
pub(super) struct ibv_device {
    _rest: [u8; 0],
}

#[repr(C)]
pub(super) struct ibv_pd {
    _rest: [u8; 0],
}

#[repr(C)]
pub(super) struct ibv_cq {
    _rest: [u8; 0],
}

#[repr(C)]
pub(super) struct ibv_comp_channel {
    _rest: [u8; 0],
}

pub(super) type PollCq = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;
pub(super) type Post<W> = unsafe extern "C" fn(*mut ibv_qp, *mut W, *mut *mut W) -> c_int;

/// The calls of the data path are inline functions of the header, which go through this table.
#[repr(C)]
pub(super) struct ibv_context_ops {
    _before_poll: [usize; 11],
    pub poll_cq: Option<PollCq>,
    _before_post: [usize; 13],
    pub post_send: Option<Post<ibv_send_wr>>,
    pub post_recv: Option<Post<ibv_recv_wr>>,
    _after: [usize; 5],
}

#[repr(C)]
pub(super) struct ibv_context {
    _device: usize,
    pub ops: ibv_context_ops,
    _rest: [u8; 0],
}

#[repr(C)]
pub(super) struct ibv_qp {
    _owners: [usize; 6],
    _handle: u32,
    pub qp_num: u32,
    _rest: [u8; 0],
}

#[repr(C)]
pub(super) struct ibv_mr {
    _owners_and_range: [usize; 4],
    _handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_device_attr {
    _identity: [u64; 10],
    pub max_mr_size: u64,
    _pages_and_vendor: [u32; 5],
    pub max_qp: c_int,
    pub max_qp_wr: c_int,
    _before_cqe: [u32; 4],
    pub max_cqe: c_int,
    _before_reads: [u32; 2],
    pub max_qp_rd_atom: c_int,
    _between_reads: [u32; 2],
    pub max_qp_init_rd_atom: c_int,
    _before_ports: [u8; 67],
    pub phys_port_cnt: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_port_attr {
    pub state: c_uint,
    _max_mtu: c_uint,
    pub active_mtu: c_uint,
    pub gid_tbl_len: c_int,
    _capabilities: u32,
    pub max_msg_sz: u32,
    _violations: [u32; 2],
    pub pkey_tbl_len: u16,
    pub lid: u16,
    _before_layer: [u8; 10],
    pub link_layer: u8,
    pub flags: u8,
    // The header's struct grows, but the exported `ibv_query_port` writes no further than this.
    _rest: [u8; 0],
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_global_route {
    pub dgid: [u64; 2],
    _flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_ah_attr {
    pub grh: ibv_global_route,
    pub dlid: u16,
    pub sl: u8,
    _path_bits_and_rate: [u8; 2],
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_qp_cap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_qp_init_attr {
    _context: usize,
    pub send_cq: *mut ibv_cq,
    pub recv_cq: *mut ibv_cq,
    _srq: usize,
    pub cap: ibv_qp_cap,
    pub qp_type: c_uint,
    _signal_all: c_int,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_qp_attr {
    pub qp_state: c_uint,
    _present_state: c_uint,
    pub path_mtu: c_uint,
    _migration_and_qkey: [u32; 2],
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: c_uint,
    _cap: ibv_qp_cap,
    pub ah_attr: ibv_ah_attr,
    _alternate_path: ibv_ah_attr,
    pub pkey_index: u16,
    _alternate_pkey_and_draining: [u16; 2],
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    _alternate_port: [u8; 2],
    _rate_limit: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Zeroable)]
pub(super) struct ibv_sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_send_wr {
    pub wr_id: u64,
    pub next: *mut ibv_send_wr,
    pub sg_list: *mut ibv_sge,
    pub num_sge: c_int,
    pub opcode: c_uint,
    pub send_flags: c_uint,
    pub imm_data: u32,
    /// `wr.rdma.remote_addr`
    pub remote_addr: u64,
    /// `wr.rdma.rkey`
    pub rkey: u32,
    _other_operations: [u32; 19],
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_recv_wr {
    pub wr_id: u64,
    _next: *mut c_void,
    pub sg_list: *mut ibv_sge,
    pub num_sge: c_int,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_wc {
    pub wr_id: u64,
    pub status: c_uint,
    _opcode: c_uint,
    pub vendor_err: u32,
    _length: u32,
    pub imm_data: u32,
    _sender: [u32; 5],
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub(super) struct ibv_ece {
    pub vendor_id: u32,
    pub options: u32,
    _fields: u32,
}
