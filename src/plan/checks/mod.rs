//! What is checked before any test runs. Every refusal is an [`Error::Input`].

mod access;
mod devices;
mod memory;
mod options;
mod shape;
mod support;
#[cfg(test)]
mod tests;
mod warnings;

use std::collections::HashMap;

pub(crate) use memory::{check_memory, largest_size_that_fits, largest_size_that_fits_on};
pub(crate) use options::{check_options_are_heeded, check_options_take_effect};
pub(crate) use support::check_supported;
pub(crate) use warnings::warnings;

use self::devices::Hardware;
use super::language::Inventory;
use super::{MoverKind, Test, Transfer};
use crate::error::{Error, Result};
use crate::system::System;

/// `Err` holds the cause, and what exists or works instead.
type Verdict<T = ()> = std::result::Result<T, String>;

/// Refuses a transfer that is not valid on this hardware. `systems` has each rank's snapshot.
pub(crate) fn check(tests: &[Test], systems: &[System], inventory: &Inventory) -> Result<()> {
    let hardware = Hardware { systems, inventory };
    for test in tests {
        let mut names_sub_index = HashMap::new();
        for transfer in &test.transfers {
            check_transfer(transfer, &hardware)
                .and_then(|()| check_sub_index_agrees(transfer, &mut names_sub_index))
                .map_err(|cause| refusal(test, transfer, systems.len() > 1, &cause))?;
        }
    }
    Ok(())
}

fn check_transfer(transfer: &Transfer, hardware: &Hardware) -> Verdict {
    shape::check(transfer)?;
    for route in transfer.routes() {
        devices::check(route, hardware)?;
        access::check(route, hardware)?;
    }
    options::check_values(transfer, hardware)
}

/// A GPU either places all of a test's work by sub-index, or none of it.
fn check_sub_index_agrees(
    transfer: &Transfer,
    names_sub_index: &mut HashMap<(u32, MoverKind, u32), bool>,
) -> Verdict {
    let mover = transfer.route.mover;
    if !matches!(mover.kind, MoverKind::Kernel | MoverKind::Dma) {
        return Ok(());
    }
    let named = mover.sub_index.is_some();
    if *names_sub_index.entry((mover.rank, mover.kind, mover.index)).or_insert(named) == named {
        return Ok(());
    }
    let (letter, index) = (mover.kind.letter(), mover.index);
    Err(format!("only some transfers of {letter}{index} have a sub-index: give one to all or none"))
}

/// Such as `executor D (copy engine)`.
fn executor_name(kind: MoverKind) -> String {
    format!("executor {} ({})", kind.letter(), kind.description())
}

fn spelled(transfer: &Transfer, several_ranks: bool) -> String {
    if several_ranks { format!("{transfer:#}") } else { transfer.to_string() }
}

fn refusal(test: &Test, transfer: &Transfer, several_ranks: bool, cause: &str) -> Error {
    within_test(test, format!("{}: {cause}", spelled(transfer, several_ranks)))
}

fn within_test(test: &Test, message: String) -> Error {
    match &test.origin {
        Some(origin) => Error::input(message).within(origin),
        None => Error::input(message),
    }
}
