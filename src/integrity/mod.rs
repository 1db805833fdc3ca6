//! The payload's pattern, its check, and the diagnosis of damage. Pure: it sees only byte slices.

mod cells;
pub(crate) mod chain;
pub(crate) mod contributions;
mod damage;
mod diagnose;
mod host;
mod image;
mod operand_buffers;
pub(crate) mod operands;
mod pattern;
mod stencil;
mod sweep;
#[cfg(test)]
mod tests;

pub(crate) use cells::Expectation;
pub(crate) use damage::{Damage, Names};
pub(crate) use diagnose::diagnose;
pub(crate) use host::{Stores, check, fill, fill_repeatedly};
pub(crate) use image::{Check, Image, Mismatch};
pub(crate) use pattern::{Content, UNIT_BYTES};
pub(crate) use stencil::{Stencil, UserPattern};
pub(crate) use sweep::{Background, Order, Sweep, TILE_BYTES, Unit, WrongUnits};
