//! Collectives by NCCL or RCCL, on this process's GPUs.

use std::collections::HashMap;
use std::ffi::c_int;
use std::time::{Duration, Instant};

use super::nccl_library::{Code, Handle, Nccl, UniqueId};
use super::{Arena, Communicator};
use crate::backends::gpu::GpuArena;
use crate::error::{Error, Result};
use crate::flag::TIMEOUT_ASIDE;
use crate::interrupt;
use crate::plan::collective::{Case, Collective, MAX_RANKS, Participant, Transport};
use crate::ranks::Ranks;
use crate::units::format_seconds;
use crate::watchdog::{self, Call};

/// How often a wait looks for errors, signals and lost ranks.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// What the library may take beyond the timeout for each rank of a group, to connect them.
const TIME_PER_RANK: Duration = Duration::from_millis(25);

const fn named(name: &'static str) -> Call {
    Call {
        name,
        awaits_peer: true,
        meaning: "a rank, a GPU or the network between them has stalled",
    }
}

static GET_UNIQUE_ID: Call = named("ncclGetUniqueId");
static INIT: Call = named("ncclCommInitRank");
static COLLECTIVE: Call = named("starting a collective in NCCL");
static ASYNC_ERROR: Call = named("a collective in NCCL");
static ABORT: Call = named("ncclCommAbort");
static DESTROY: Call = named("ncclCommDestroy");

pub(crate) struct NcclGroups {
    nccl: &'static Nccl,
    members: Vec<Member>,
    /// Whether calls may be running, for which destroying a communicator would wait.
    is_busy: bool,
    has_made_call: bool,
    /// That of the watchdog, before it was raised for the size of the group.
    timeout: Duration,
}

struct Member {
    communicator: Handle,
    rank: u32,
    arena: GpuArena,
}

impl NcclGroups {
    /// All processes call it together, each with its participants. A library that does not start is
    /// [`Error::Unavailable`], since its version and its settings are the usual causes.
    pub(crate) fn open(
        nccl: Option<&'static Nccl>,
        own: Vec<(Participant, GpuArena)>,
        ranks_of_group: u32,
        ranks: &Ranks,
    ) -> Result<Box<dyn Communicator>> {
        let participants: Vec<_> = own.iter().map(|(one, _)| *one).collect();
        let firsts = own.iter().filter(|(one, _)| one.rank == 0).zip(nccl.into_iter().cycle());
        let new_id = |((one, arena), nccl): (&(Participant, GpuArena), &Nccl)| {
            let mut id = UniqueId([0; 128]);
            arena.select()?;
            // SAFETY: it writes one id.
            let made = nccl.call(&GET_UNIQUE_ID, || unsafe { (nccl.api.get_unique_id)(&mut id) });
            made.map(|()| (one.group, id.0.to_vec())).map_err(Error::into_unavailable)
        };
        let ids = share_ids(ranks.agree(firsts.map(new_id).collect())?, &participants, ranks)?;
        let timeout = ranks.timeout();
        let started = match nccl.filter(|_| !own.is_empty()) {
            Some(nccl) => Self::start(nccl, own, ids, ranks_of_group, timeout),
            None => Ok(Box::new(Idle) as _),
        };
        ranks.with_timeout(timeout + TIME_PER_RANK * MAX_RANKS as u32).agree(started)
    }

    fn start(
        nccl: &'static Nccl,
        own: Vec<(Participant, GpuArena)>,
        ids: Vec<UniqueId>,
        ranks_of_group: u32,
        timeout: Duration,
    ) -> Result<Box<dyn Communicator>> {
        let members =
            own.into_iter().map(|(one, arena)| Member { communicator: 0, rank: one.rank, arena });
        let members = members.collect();
        let mut groups = Self { nccl, members, is_busy: true, has_made_call: false, timeout };
        let mut selected = Ok(());
        watchdog::set_timeout(timeout + TIME_PER_RANK * ranks_of_group);
        let started = nccl.call(&INIT, || {
            grouped(nccl, groups.members.iter_mut().zip(ids), |(member, id)| {
                selected = selected.clone().and(member.arena.select());
                // SAFETY: it writes one handle, by the end of the group.
                unsafe {
                    (nccl.api.init_rank)(
                        &mut member.communicator,
                        ranks_of_group as _,
                        id,
                        member.rank as _,
                    )
                }
            })
        });
        selected.and(started.map_err(Error::into_unavailable))?;
        groups.is_busy = false;
        Ok(Box::new(groups))
    }

    fn check_errors(&self) -> Result<()> {
        self.members.iter().try_for_each(|member| {
            let mut error = 0;
            self.nccl.call(&ASYNC_ERROR, || {
                // SAFETY: it writes one result.
                unsafe { (self.nccl.api.get_async_error)(member.communicator, &mut error) }
                    .max(error)
            })
        })
    }
}

/// The id of each of these participants' groups, from those that the first rank of each has `made`.
fn share_ids(
    made: Vec<(u32, Vec<u8>)>,
    own: &[Participant],
    ranks: &Ranks,
) -> Result<Vec<UniqueId>> {
    let groups = Vec::from_iter(own.iter().map(|one| one.group));
    let all = ranks.gather(&(made, groups))?.unwrap_or_default();
    let ids: HashMap<_, _> = all.iter().flat_map(|(made, _)| made.iter().cloned()).collect();
    let ids: Vec<_> = ranks.scatter(|rank| {
        all[rank as usize].1.iter().map(|group| ids.get(group).cloned()).collect()
    })?;
    let ids =
        Option::<Vec<_>>::from_iter(ids.into_iter().map(|id| Some(UniqueId(id?.try_into().ok()?))));
    ids.filter(|ids| ids.len() == own.len())
        .ok_or_else(|| ranks.give_up(Error::failed("a group has no id")))
}

/// A process that takes no part, and may lack the library.
struct Idle;

impl Communicator for Idle {
    fn arena(&mut self, _: usize) -> &mut dyn Arena {
        unreachable!("it has no participant")
    }

    fn enqueue(&mut self, _: &Case, _: u64) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: &Ranks) -> Result<()> {
        Ok(())
    }
}

/// Makes a call for each item, as one group. Returns the first error.
fn grouped<T>(
    nccl: &Nccl,
    items: impl IntoIterator<Item = T>,
    call: impl FnMut(T) -> Code,
) -> Code {
    // SAFETY: the group is ended whatever its calls return.
    unsafe {
        let failure = [(nccl.api.group_start)()]
            .into_iter()
            .chain(items.into_iter().map(call))
            .find(|&code| code != 0);
        let ended = (nccl.api.group_end)();
        failure.unwrap_or(ended)
    }
}

impl Member {
    fn enqueue(&self, nccl: &Nccl, case: &Case, slot: u64) -> Code {
        let start = self.arena.address_within(slot, case.slot_bytes());
        let [from, to] = case.offsets(self.rank, Transport::Nccl).map(|offset| start + offset);
        let (group, stream, count, root) =
            (self.communicator, self.arena.stream(), case.count as usize, case.root as c_int);
        // Both enums are in the order of `nccl.h`.
        let (kind, operation) =
            (case.element as c_int, case.reduction.map_or(0, |one| one as c_int));
        let share = |rank: u32| u64::from(rank) * case.count * case.element.bytes();
        // SAFETY: the buffers lie within the slot, which outlives the communicator.
        unsafe {
            let send =
                |from, rank: u32| (nccl.api.send)(from, count, kind, rank as _, group, stream);
            let receive =
                |to, rank: u32| (nccl.api.receive)(to, count, kind, rank as _, group, stream);
            // In place, the root's own share is where it belongs.
            let has_message = |rank: &u32| !case.is_in_place || *rank != case.root;
            let of_root =
                (0..case.ranks).filter(|rank| self.rank == case.root && has_message(rank));
            let with_root = [self.rank].into_iter().filter(has_message);
            match case.collective {
                Collective::AllReduce => {
                    (nccl.api.all_reduce)(from, to, count, kind, operation, group, stream)
                }
                Collective::AllGather => {
                    (nccl.api.all_gather)(from, to, count, kind, group, stream)
                }
                Collective::ReduceScatter => {
                    (nccl.api.reduce_scatter)(from, to, count, kind, operation, group, stream)
                }
                Collective::Broadcast => {
                    (nccl.api.broadcast)(from, to, count, kind, root, group, stream)
                }
                Collective::Reduce => {
                    (nccl.api.reduce)(from, to, count, kind, operation, root, group, stream)
                }
                Collective::AllToAll => grouped(nccl, 0..case.ranks, |rank| {
                    send(from + share(rank), rank).max(receive(to + share(rank), rank))
                }),
                Collective::Gather => grouped(
                    nccl,
                    with_root
                        .map(|_| send(from, case.root))
                        .chain(of_root.map(|rank| receive(to + share(rank), rank))),
                    |code| code,
                ),
                Collective::Scatter => grouped(
                    nccl,
                    of_root
                        .map(|rank| send(from + share(rank), rank))
                        .chain(with_root.map(|_| receive(to, case.root))),
                    |code| code,
                ),
                Collective::SendReceive => {
                    let [previous, next] = case.neighbours(self.rank);
                    grouped(nccl, [()], |()| send(from, next).max(receive(to, previous)))
                }
            }
        }
    }
}

impl Communicator for NcclGroups {
    fn arena(&mut self, participant: usize) -> &mut dyn Arena {
        &mut self.members[participant].arena
    }

    fn enqueue(&mut self, case: &Case, slot: u64) -> Result<()> {
        self.is_busy = true;
        let made = self.nccl.call(&COLLECTIVE, || match &self.members[..] {
            [only] => only.enqueue(self.nccl, case, slot),
            several => grouped(self.nccl, several, |member| member.enqueue(self.nccl, case, slot)),
        });
        // It connects the ranks in the first call.
        let has_started = std::mem::replace(&mut self.has_made_call, true);
        if has_started { made } else { made.map_err(Error::into_unavailable) }
    }

    fn finish(&mut self, ranks: &Ranks) -> Result<()> {
        let (start, mut looked) = (Instant::now(), Duration::ZERO);
        for member in &self.members {
            while !member.arena.is_idle()? {
                if start.elapsed() < looked + LOOK_INTERVAL {
                    std::thread::yield_now();
                    continue;
                }
                looked = start.elapsed();
                interrupt::check().and_then(|()| ranks.check_alive())?;
                self.check_errors()?;
                if looked > ranks.timeout() {
                    let (place, time) =
                        (ranks.name(ranks.rank()), format_seconds(ranks.timeout().as_secs_f64()));
                    return Err(Error::failed(format!(
                        "the collective stalled: on {place} it did not end within {time}{TIMEOUT_ASIDE}"
                    )));
                }
            }
        }
        self.is_busy = false;
        Ok(())
    }
}

impl Drop for NcclGroups {
    fn drop(&mut self) {
        let (call, end) = if self.is_busy {
            (&ABORT, self.nccl.api.abort)
        } else {
            (&DESTROY, self.nccl.api.destroy)
        };
        for member in self.members.iter().filter(|member| member.communicator != 0) {
            // SAFETY: ours, and not used again. A failure changes nothing that was measured.
            let _ = self.nccl.call(call, || unsafe { end(member.communicator) });
        }
        watchdog::set_timeout(self.timeout);
    }
}
