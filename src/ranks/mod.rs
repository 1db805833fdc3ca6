//! Control among the processes of one command: who is there, and small messages between them.
//!
//! Every rank makes the same calls in the same order. All of them go through rank 0, which is
//! therefore the one to notice a lost rank. It tells the others, or goes on without that rank if the
//! command tolerates a loss. After an error from any call but [`Ranks::agree`] and
//! [`Ranks::compare_plans`], only [`Ranks::leave`] is of use.

mod collectives;
mod frame;
mod hostlist;
mod member;
pub(crate) mod mpi;
mod options;
mod pairing;
pub(crate) mod rendezvous;
pub(crate) mod tcp;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

pub(crate) use collectives::Message;
pub(crate) use member::Member;
pub(crate) use options::{ExitStatus, RankOptions};
pub(crate) use pairing::Listener;

use self::frame::Frame;
use self::mpi::Mpi;
use crate::error::{Error, Result};
use crate::os::poll::POLL_INTERVAL;
use crate::report::Status;

/// How much longer than rank 0 the others wait, so that its account of a failure comes first.
const NON_ROOT_EXTRA_TIMEOUT: Duration = Duration::from_millis(750);

/// Beyond this many ranks, only rank 0 learns of them all, and the others of those on their host.
const MAX_RANKS_KNOWN_TO_ALL: usize = 512;

/// Carries frames between rank 0 and each other rank.
trait Link {
    /// `false` if the deadline passed.
    fn send(&self, to: u32, frame: &Frame, deadline: Instant) -> Result<bool>;
    /// `None` if the deadline passed.
    fn receive(&self, from: u32, deadline: Instant) -> Result<Option<Frame>>;

    /// Fails if a rank is known to be gone. It does not wait.
    fn check_alive(&self) -> Result<()> {
        Ok(())
    }

    /// Lets the others see at once that nothing more will come.
    fn hang_up(&self) {}
}

enum Network {
    Alone,
    Tcp(Box<tcp::Star>),
    Mpi(&'static Mpi),
}

struct World {
    rank: u32,
    size: u32,
    network: Network,
    /// As the user gave it.
    timeout: Duration,
    failure: OnceCell<Failure>,
    /// On rank 0: the ranks that it goes on without, and why.
    lost: RefCell<BTreeMap<u32, Error>>,
}

/// The ranks that a handle stands for, which are numbered from 0.
struct Group {
    rank: u32,
    /// Their numbers among all ranks. The first is rank 0.
    world_ranks: Vec<u32>,
    members: Vec<Member>,
}

struct Failure {
    error: Error,
    /// Whether rank 0 announced it, and so is alive to report it.
    from_root: bool,
}

/// This process among the others. Clones are handles on the same ranks.
#[derive(Clone)]
pub(crate) struct Ranks {
    world: Rc<World>,
    group: Rc<Group>,
    timeout: Duration,
    /// Whether rank 0 goes on without a rank that is absent, frozen or dead.
    tolerates_loss: bool,
}

impl Ranks {
    /// The ranks before they know one another.
    fn new(rank: u32, size: u32, network: Network, timeout: Duration) -> Self {
        let (failure, lost) = Default::default();
        let world = Rc::new(World { rank, size, network, timeout, failure, lost });
        let group = Rc::new(Group { rank, world_ranks: (0..size).collect(), members: Vec::new() });
        Self { world, group, timeout, tolerates_loss: false }
    }

    fn connect(rank: u32, size: u32, network: Network, timeout: Duration) -> Result<Self> {
        Self::new(rank, size, network, timeout).introduce(Member::this_process(), &[], timeout)
    }

    /// Exchanges the members within `time`. `hosts` names those of the ranks that may never arrive.
    fn introduce(self, own: Member, hosts: &[String], time: Duration) -> Result<Self> {
        let (ranks, size) = (self.with_timeout(time), self.size() as usize);
        let absent = |rank| Member::absent(hosts.get(rank).cloned().unwrap_or_default());
        let mut members: Vec<_> = (0..size).map(absent).collect();
        let mut known = ranks.gather_present(&own)?;
        if size <= MAX_RANKS_KNOWN_TO_ALL {
            known = ranks.broadcast(&known)?;
        } else {
            let mut by_host = HashMap::<_, Vec<_>>::new();
            known.iter().for_each(|one| by_host.entry(one.1.host_id()).or_default().push(one));
            let by_rank: HashMap<_, _> = known.iter().map(|(rank, one)| (*rank, one)).collect();
            let near = ranks.scatter(|rank| {
                let neighbours = by_host[by_rank[&rank].host_id()].iter().copied();
                neighbours.chain(known.first()).cloned().collect::<Vec<_>>()
            })?;
            known.extend(near);
        }
        for (rank, member) in known.into_iter().filter(|(rank, _)| (*rank as usize) < size) {
            members[rank as usize] = member;
        }
        if let Network::Tcp(star) = &self.world.network {
            star.hosts.get_or_init(|| members.iter().map(|member| member.host.clone()).collect());
        }
        let (rank, world_ranks) = (self.rank(), self.group.world_ranks.clone());
        Ok(Self { group: Rc::new(Group { rank, world_ranks, members }), ..self })
    }

    /// A handle on some of the ranks, if this is one of them. They start with rank 0, and a loss
    /// among them ends all ranks.
    pub(crate) fn subset(&self, ranks: &[u32]) -> Option<Self> {
        let rank = ranks.iter().position(|&rank| rank == self.rank())? as u32;
        let members = ranks.iter().map(|&rank| self.members()[rank as usize].clone()).collect();
        let group = Rc::new(Group { rank, world_ranks: ranks.into(), members });
        Some(Self { group, tolerates_loss: false, ..self.clone() })
    }

    /// The number by which MPI and the report know a rank of this handle.
    pub(crate) fn world_rank(&self, rank: u32) -> u32 {
        self.group.world_ranks[rank as usize]
    }

    /// On rank 0: the ranks that it goes on without, and why.
    pub(crate) fn lost(&self) -> BTreeMap<u32, Error> {
        self.world.lost.borrow().clone()
    }

    /// This process as the only rank, whatever started it.
    pub(crate) fn alone(timeout: Duration) -> Result<Self> {
        Self::connect(0, 1, Network::Alone, timeout)
    }

    /// Whether neither a launcher nor a flag asked for ranks.
    pub(crate) fn is_alone(&self) -> bool {
        matches!(self.world.network, Network::Alone)
    }

    pub(crate) fn rank(&self) -> u32 {
        self.group.rank
    }

    pub(crate) fn size(&self) -> u32 {
        self.group.world_ranks.len() as u32
    }

    /// Every rank, in order. One that this rank has not heard of has no host.
    pub(crate) fn members(&self) -> &[Member] {
        &self.group.members
    }

    pub(crate) fn shares_host_with(&self, other: u32) -> bool {
        self.members()[self.rank() as usize].shares_host_with(&self.members()[other as usize])
    }

    /// How many ranks of its host come before this one.
    pub(crate) fn place_on_host(&self) -> usize {
        (0..self.rank()).filter(|&other| self.shares_host_with(other)).count()
    }

    /// Such as `rank 3 (node17)`.
    pub(crate) fn name(&self, rank: u32) -> String {
        let number = self.group.world_ranks.get(rank as usize).unwrap_or(&rank);
        match self.members().get(rank as usize).filter(|member| !member.host.is_empty()) {
            Some(member) => format!("rank {number} ({})", member.host),
            None => format!("rank {number}"),
        }
    }

    /// For each rank, the first one on its host.
    pub(crate) fn first_on_hosts(&self) -> Vec<u32> {
        let mut firsts = HashMap::new();
        let members = (0..).zip(self.members());
        let first = members.map(|(rank, member)| match member.host_id() {
            "" => rank,
            id => *firsts.entry(id).or_insert(rank),
        });
        first.collect()
    }

    /// The longest that one call waits.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub(crate) fn mpi(&self) -> Option<&'static Mpi> {
        match self.world.network {
            Network::Mpi(mpi) => Some(mpi),
            _ => None,
        }
    }

    /// Whether a person started this very process, and so expects a report from it.
    pub(crate) fn has_own_terminal(&self) -> bool {
        match &self.world.network {
            Network::Tcp(star) if star.is_started_by_hand => true,
            _ => self.rank() == 0,
        }
    }

    /// Whether a launcher's rank 0 is lost, and this rank should report in its place.
    pub(crate) fn stands_in_for_root(&self) -> bool {
        let unheard = |failure: &Failure| !failure.from_root && failure.error != Error::Interrupted;
        self.mpi().is_some() && self.rank() == 1 && self.world.failure.get().is_some_and(unheard)
    }

    /// Whether they are out of step for good.
    pub(crate) fn have_failed(&self) -> bool {
        self.world.failure.get().is_some()
    }

    fn link(&self) -> Option<&dyn Link> {
        match &self.world.network {
            Network::Alone => None,
            Network::Tcp(star) => Some(&**star),
            Network::Mpi(mpi) => Some(*mpi),
        }
    }

    /// Fails if a rank is known to be gone, or to have given up. It does not wait, so a long
    /// wait for something else should call it every [`POLL_INTERVAL`].
    pub(crate) fn check_alive(&self) -> Result<()> {
        self.link().map_or(Ok(()), Link::check_alive).map_err(|error| self.give_up(error))
    }

    /// Tells the others that this rank cannot go on. Returns the first failure that it knew of.
    pub(crate) fn give_up(&self, error: Error) -> Error {
        self.record_failure(Failure { error, from_root: false })
    }

    fn record_failure(&self, failure: Failure) -> Error {
        let failure = self.world.failure.get_or_init(|| {
            if let Some(link) = self.link().filter(|_| !failure.from_root) {
                let frame = Frame::failure(&failure.error);
                let deadline = Instant::now() + 4 * POLL_INTERVAL;
                for rank in if self.world.rank == 0 { 1..self.world.size } else { 0..1 } {
                    // Whoever cannot be told is gone already, or has a deadline of its own.
                    let _ = link.send(rank, &frame, deadline);
                }
                link.hang_up();
            }
            failure
        });
        failure.error.clone()
    }

    /// Ends this rank's part, once its report is out, and gives all ranks the same outcome.
    pub(crate) fn leave(self, outcome: Result<Status>) -> Result<Status> {
        self.leave_with(outcome, ExitStatus::Cluster)
    }

    /// Under MPI an error ends the process here, and is printed by only the first rank that has it.
    /// So does a lost rank, from which only an abort frees the others.
    pub(crate) fn leave_with(self, outcome: Result<Status>, exit: ExitStatus) -> Result<Status> {
        let own = Ending {
            outcome: outcome.clone().map_err(|error| (self.rank(), frame::WireError(error))),
            can_finalize: self.mpi().is_none_or(|mpi| !mpi.has_pending_requests()),
        };
        let all = self.reduce(own, Ending::join);
        let can_finalize = self.broadcast(&self.lost().is_empty()).unwrap_or(false)
            && all.as_ref().is_ok_and(|all| all.can_finalize);
        let (outcome, speaks) = match (all.map(|all| all.outcome), outcome) {
            (Ok(Err((first, error))), Err(own)) => {
                let speaks = first == self.rank() || error.0 != own;
                (Err(own), speaks)
            }
            (Ok(Err((_, error))), Ok(_)) => (Err(error.0), false),
            (_, outcome) if exit == ExitStatus::Own => (outcome, false),
            (Ok(Ok(worst)), outcome) => (outcome.map(|own| own.worse(worst)), false),
            (Err(error), outcome) if self.tolerates_loss => {
                (outcome.map(|own| own.worse(error.status())), false)
            }
            (Err(_), outcome) => (outcome, false),
        };
        match self.mpi() {
            Some(mpi) if self.have_failed() || !self.lost().is_empty() => {
                mpi.abort(&outcome, self.rank() == 0 || self.stands_in_for_root())
            }
            Some(mpi) => mpi.finish(&outcome, speaks, can_finalize),
            None => {}
        }
        outcome
    }
}

/// How some ranks end.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Ending {
    /// The worst status, or the first rank with an error.
    outcome: Result<Status, (u32, frame::WireError)>,
    can_finalize: bool,
}

impl Ending {
    fn join(self, other: Self) -> Self {
        Self {
            outcome: self.outcome.and_then(|own| Ok(own.worse(other.outcome?))),
            can_finalize: self.can_finalize && other.can_finalize,
        }
    }
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|e| Error::failed(format!("no random numbers: {e}")))?;
    Ok(bytes)
}

/// A word that nobody can guess.
pub(crate) fn random_word() -> Result<String> {
    Ok(format!("{:032x}", u128::from_le_bytes(random()?)))
}

#[cfg(test)]
pub(crate) mod tests;
