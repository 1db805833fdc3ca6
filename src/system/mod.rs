//! One snapshot of a host's devices, links and settings.

mod model;

pub use model::*;
