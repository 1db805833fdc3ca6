//! A session for transfers that the user wrote.

use super::{Session, Size};
use crate::engine::Settings;
use crate::error::Result;
use crate::plan::language::{Inventory, Script};
use crate::plan::{Tuning, checks};
use crate::system::System;
use crate::units::SizeRange;

pub(crate) const DEFAULT_BYTES: u64 = 256 << 20;

pub(crate) fn plan(
    script: &Script,
    system: System,
    settings: Settings,
    size: Option<SizeRange>,
    tuning: Tuning,
) -> Result<Session> {
    let planner = |system: &System, sizes: SizeRange| {
        let inventory = Inventory::of(std::slice::from_ref(system));
        let tests = script.expand(&inventory, &sizes.doublings(), tuning)?;
        checks::check_options_take_effect(&tests, &tuning).map(|()| tests)
    };
    let size = size.map_or(Size::Default(DEFAULT_BYTES), Size::Given);
    Session::plan("run", system, settings, size, &planner)
}
