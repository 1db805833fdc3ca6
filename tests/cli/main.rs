//! The binary, driven as its users drive it.

mod gpu;
mod input;
mod output;
mod results;
