//! Measures, verifies and explains the data paths of a GPU node or cluster.

mod error;
mod plan;
pub mod system;
mod text;
mod units;

pub use error::Error;
