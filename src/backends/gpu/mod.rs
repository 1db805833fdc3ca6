//! GPUs of either vendor: one implementation over a thin driver.

mod abi;
mod card;
mod cards;
mod cuda;
mod dma;
mod driver;
mod executor;
mod inventory;
mod kernel;
mod memory;
mod programs;
mod resources;
mod shape;

pub(crate) use card::any_card_is_stuck;
pub(crate) use cards::Cards;
pub(crate) use inventory::inventory;
