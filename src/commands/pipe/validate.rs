//! What `pipe` refuses before it sends anything.

use crate::backends::Hardware;
use crate::backends::transport::{Buffer, KINDS, Kind};
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::plan::language::Inventory;
use crate::plan::pipe::{Cache, MpiForm, Plan};
use crate::plan::{self, ExecutorId, ExecutorKind, Location, MemoryKind, Transfer, validate};
use crate::system::System;
use crate::units::format_size;

const MAX_MESSAGE_BYTES: u64 = 1 << 40;

pub(super) fn check_plan(plan: &Plan, launched: bool) -> Result<()> {
    let refuse = |why: String| Err(Error::input(why));
    if plan.range.last > MAX_MESSAGE_BYTES {
        return refuse(format!("--size is over the limit of {}", format_size(MAX_MESSAGE_BYTES)));
    }
    for (index, name) in plan.transports.iter().enumerate() {
        if plan.transports[..index].contains(name) {
            return refuse(format!("--transport names {name} twice"));
        }
    }
    if plan.mpi_forms.contains(&MpiForm::Blocking) && plan.mpi_forms.contains(&MpiForm::Preposted) {
        return refuse("--mpi-form: a receive is either blocking or preposted".into());
    }
    if plan.cache == Cache::Cold && (plan.memory.is_some() || !Buffer::CAN_EVICT) {
        return refuse(
            "--cache cold needs host memory, and an x86-64 or Arm CPU to flush it".into(),
        );
    }
    let options = plan.options();
    for (kind, flag) in
        KINDS.iter().flat_map(|kind| kind.flags.iter().map(move |flag| (kind, flag)))
    {
        if options.contains_key(*flag) && !Kind::all_in(plan).any(|used| used.flags.contains(flag))
        {
            return refuse(format!(
                "--{flag} would have no effect without --transport {}",
                kind.name
            ));
        }
    }
    Kind::all_in(plan).try_for_each(|kind| (kind.check_plan)(plan, launched))
}

pub(super) fn check_pages(plan: &Plan, settings: &Settings) -> Result<()> {
    let refusal = |memory| format!("--pages would have no effect: the buffers lie in {memory}");
    settings.pages.and(plan.memory).map_or(Ok(()), |memory| Err(Error::input(refusal(memory))))
}

pub(crate) fn check_ranks(ranks: u32) -> Result<()> {
    if ranks.is_multiple_of(2) {
        return Ok(());
    }
    Err(Error::input(format!(
        "pipe works in pairs, so it needs an even number of ranks, not {ranks}"
    )))
}

pub(super) fn open_gpu(plan: &Plan, hardware: &mut Hardware) -> Result<()> {
    let Some(memory) = plan.memory else { return Ok(()) };
    let inventory = Inventory::of(std::slice::from_ref(&hardware.system));
    let found = inventory.ranks[0].gpu(memory.index);
    found.map_err(|why| Error::unavailable(format!("--memory {memory}: {why}")))?;
    hardware.open_gpus(&[memory.index]);
    Ok(())
}

/// Whether the buffers of `neighbours` ranks on this host fit, as if a transfer held each two.
pub(super) fn check_memory(
    plan: &Plan,
    system: &System,
    ranks: u32,
    neighbours: usize,
) -> Result<()> {
    // The kernel may put host pages on any node.
    let system = System { numa_nodes: Vec::new(), ..system.clone() };
    let place = [plan.memory.unwrap_or(Location::new(MemoryKind::Pinned, 0))];
    let transfer =
        Transfer::new(&place, ExecutorId::new(ExecutorKind::Cpu, 0), &place, plan.largest_size());
    let transfers = vec![transfer; neighbours];
    let test = plan::Test { name: "pipe".into(), transfers, ..plan::Test::default() };
    validate::check_memory(&[test], &system, 0, plan.buffer_bytes(ranks) - plan.largest_size())
}
