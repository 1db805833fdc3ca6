//! What is checked before any test runs. Every refusal exits with 2.

mod access;
mod devices;
mod memory;
mod options;
mod shape;
mod storage;
#[cfg(test)]
mod tests;
mod warnings;

use std::borrow::Borrow;
use std::collections::HashMap;

pub(crate) use memory::{check_memory, largest_size_that_fits};
pub(crate) use options::{
    check_options_are_heeded, check_options_take_effect, check_pages_apply, check_pattern_applies,
};
pub(crate) use storage::{check_storage_use, written_bytes};
pub(crate) use warnings::warnings;

use self::devices::Hardware;
use super::language::Inventory;
use super::{ExecutorKind, Route, Test, Transfer, spelled};
use crate::error::{Error, Result};
use crate::system::System;

/// `Err` holds the cause, and what exists or works instead.
type Verdict<T = ()> = std::result::Result<T, String>;

/// Refuses a transfer that is not valid on this hardware. `systems` has each rank's snapshot.
pub(crate) fn check(
    tests: &[impl Borrow<Test>],
    systems: &[System],
    inventory: &Inventory,
) -> Result<()> {
    let hardware = Hardware { systems, inventory };
    for test in tests.iter().map(Borrow::borrow) {
        let mut names_sub_index = HashMap::new();
        for transfer in &test.transfers {
            check_transfer(transfer, &hardware)
                .and_then(|()| check_sub_index_agrees(transfer, &mut names_sub_index))
                .map_err(|cause| refusal(test, transfer, systems.len() > 1, &cause))
                .map_err(|error| error.unavailable_if(lacks_a_device(transfer, &hardware)))?;
        }
    }
    Ok(())
}

fn check_transfer(transfer: &Transfer, hardware: &Hardware) -> Verdict {
    shape::check(transfer)?;
    transfer.routes().try_for_each(|route| check_route(route, hardware))?;
    access::check_shared_memory(transfer, hardware)?;
    options::check_values(transfer, hardware)
}

fn check_route(route: &Route, hardware: &Hardware) -> Verdict {
    devices::check(route, hardware).and_then(|()| access::check(route, hardware))
}

/// Whether a well-formed transfer is refused for a GPU or a NIC, which a machine can lose.
fn lacks_a_device(transfer: &Transfer, hardware: &Hardware) -> bool {
    let lacks = |route: &Route| {
        let uses_one = !matches!(route.mover.kind, ExecutorKind::Cpu | ExecutorKind::File)
            || route.locations().any(|location| location.kind.is_indexed_by_gpu());
        uses_one && check_route(route, hardware).is_err()
    };
    shape::check(transfer).is_ok() && transfer.routes().any(lacks)
}

/// A GPU either places all of a test's work by sub-index, or none of it.
fn check_sub_index_agrees(
    transfer: &Transfer,
    names_sub_index: &mut HashMap<(u32, ExecutorKind, u32), bool>,
) -> Verdict {
    let mover = transfer.route.mover;
    if !matches!(mover.kind, ExecutorKind::Kernel | ExecutorKind::Dma) {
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
fn executor_name(kind: ExecutorKind) -> String {
    format!("executor {} ({})", kind.letter(), kind.description())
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
