//! Planning transfers that the user wrote.

use crate::error::Result;
use crate::plan::language::{Inventory, Script};
use crate::plan::{Part, Test, Tuning, checks};
use crate::system::System;
use crate::units::SizeRange;

pub(crate) const DEFAULT_BYTES: u64 = 256 << 20;

pub(crate) fn planner(
    script: &Script,
    tuning: Tuning,
) -> impl Fn(&System, SizeRange) -> Result<Vec<Test>> {
    move |system, sizes| {
        let inventory = Inventory::of(std::slice::from_ref(system));
        let sizes = sizes.doublings();
        script.check_can_be_held(&sizes, system.available_memory_bytes.unwrap_or(u64::MAX))?;
        let tests = script.expand(&inventory, &sizes, tuning)?;
        checks::check_options_take_effect(&tests, &tuning).map(|()| tests)
    }
}

pub(crate) fn cluster_planner(
    script: &Script,
    tuning: Tuning,
) -> impl Fn(&[System], u32, SizeRange) -> Result<Part> {
    move |systems, rank, sizes| {
        let inventory = Inventory::of(systems);
        let shares = script.expand_share(&inventory, &sizes.doublings(), tuning, rank)?;
        Ok(Part { shares, ..Part::default() })
    }
}
