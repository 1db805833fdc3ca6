//! Stands in for `libcuda.so.1`, `libamdhip64.so.7` and NCCL in tests: GPUs in host memory, on a virtual
//! clock. [`config`] has the settings, and `tests/standin/rig.rs` runs busmark on it.

#[allow(dead_code)]
#[path = "../../../src/backends/gpu/abi.rs"]
mod abi;
mod api;
mod config;
mod failure;
mod images;
mod kernels;
mod machine;
mod memory;
mod model;
mod schedule;
mod visibility;
mod work;
