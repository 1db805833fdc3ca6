//! The flags that say how ranks find one another.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::mpi::{Launcher, Mpi, Threads};
use super::rendezvous::Rendezvous;
use super::tcp::{self, Star};
use super::{Member, Network, Ranks};
use crate::console::tell;
use crate::error::{Error, Result};
use crate::text::quoted;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Ranks (under mpirun or srun, none of these is needed)")]
pub(crate) struct RankOptions {
    /// Be rank 0, and wait here for the others. Off loopback they must know BUSMARK_TOKEN
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_address)]
    pub listen: Option<String>,

    /// Join the rank that listens there
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_address, conflicts_with = "listen")]
    pub connect: Option<String>,

    /// How many ranks there are: for --listen to wait for, or else to start on this host
    /// [default: 2 with --listen, and in pipe]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..=i64::from(tcp::MAX_RANKS)))]
    #[arg(conflicts_with = "connect")]
    pub ranks: Option<u32>,

    /// The MPI library to load [default: one that matches the launcher]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["listen", "connect", "ranks"])]
    pub mpi_lib: Option<PathBuf>,

    /// Find the other ranks by the variables of torchrun, Slurm or an indexed Kubernetes job, and
    /// load no MPI. Between hosts they must know BUSMARK_TOKEN
    #[arg(long, conflicts_with_all = ["listen", "connect", "mpi_lib"])]
    pub join: bool,

    /// Work alone, even under mpirun or srun, and load no MPI
    #[arg(long, conflicts_with_all = ["listen", "connect", "ranks", "mpi_lib", "join"])]
    pub local: bool,

    /// Whose verdict a rank exits with
    #[arg(long, value_enum, value_name = "WHOSE", default_value_t, ignore_case = true)]
    pub exit_status: ExitStatus,

    #[arg(skip)]
    pub threads: Threads,

    /// Whether rank 0 goes on without a rank that is absent, frozen or dead.
    #[arg(skip)]
    pub tolerates_loss: bool,
    /// How long `--listen` waits for the others, if not for the timeout.
    #[arg(skip)]
    pub listen_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ExitStatus {
    /// The worst of all ranks
    #[default]
    Cluster,
    /// Its own node's
    Own,
}

fn parse_address(text: &str) -> Result<String, String> {
    let is_host = |host: &str| match host.strip_prefix('[') {
        Some(rest) => rest.ends_with(']'),
        None => !host.is_empty() && !host.contains(':'),
    };
    match text.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err(format!(
            "{} is no address with a port, such as node17:7000, 10.0.0.1:7000 or [::1]:7000",
            quoted(text)
        )),
    }
}

impl RankOptions {
    /// The launcher whose MPI joins the ranks, unless TCP does.
    pub(crate) fn launcher(&self) -> Option<Launcher> {
        let can_fall_back = || {
            Rendezvous::detect(None, false)
                .is_ok_and(|one| one.is_local || !tcp::own_token().is_empty())
        };
        let launcher = self.any_launcher()?;
        if self.mpi_lib.is_some() {
            Some(launcher)
        } else {
            launcher.with_usable_mpi(can_fall_back())
        }
    }

    fn any_launcher(&self) -> Option<Launcher> {
        let is_overruled = self.local || self.join || self.is_started_by_hand() || self.is_child();
        Launcher::detect().filter(|_| !is_overruled)
    }

    /// Where the ranks meet, with `--join` or under an `srun` that has no usable MPI.
    fn rendezvous(&self) -> Result<Option<Rendezvous>> {
        let falls_back = self.any_launcher().is_some() && self.launcher().is_none();
        (self.join || falls_back).then(|| Rendezvous::detect(self.ranks, self.join)).transpose()
    }

    /// Whether something else starts all ranks, and may kill them all.
    pub(crate) fn is_launched(&self) -> bool {
        self.join || self.any_launcher().is_some()
    }

    /// Whether this process knows, before the ranks have joined, that it does not report for them.
    pub(crate) fn is_known_follower(&self) -> bool {
        self.is_child()
            || self.rendezvous().is_ok_and(|found| found.is_some_and(|one| one.rank > 0))
    }

    pub(crate) fn is_started_by_hand(&self) -> bool {
        self.listen.is_some() || self.connect.is_some()
    }

    /// Whether rank 0 started this process as a copy of itself.
    fn is_child(&self) -> bool {
        !self.is_started_by_hand() && tcp::parent_address().is_some()
    }

    /// How many ranks there will be, if that is known before they join. `unaided` is as in
    /// [`Self::join`].
    pub(crate) fn expected(&self, unaided: u32) -> Result<Option<u32>> {
        match self.any_launcher() {
            Some(_) if self.ranks.is_some() => {
                Err(Error::input("--ranks would have no effect: the launcher sets their number"))
            }
            Some(launcher) => Ok(Some(launcher.size)),
            None if self.mpi_lib.is_some() => Err(Error::input(
                "--mpi-lib would have no effect: start busmark with mpirun or srun to use MPI",
            )),
            None if self.join => Ok(self.rendezvous()?.map(|found| found.size)),
            None if self.connect.is_some() => Ok(None),
            None if self.listen.is_none() && self.ranks > Some(tcp::MAX_CHILD_RANKS) => {
                Err(Error::input(format!(
                    "--ranks starts at most {} on one host",
                    tcp::MAX_CHILD_RANKS
                )))
            }
            None if self.is_unaided() && Launcher::hides_size() => Err(Error::input(
                "Hydra's port mode does not tell how many ranks there are; start mpiexec without \
                 -pmi-port, or give --local",
            )),
            None => Ok(self.ranks.or(Some(if self.listen.is_some() { 2 } else { unaided }))),
        }
    }

    fn is_unaided(&self) -> bool {
        !self.local && !self.is_launched() && !self.is_started_by_hand() && !self.is_child()
    }

    /// Connects to the other ranks. Without a launcher or a flag there are `unaided` ranks: this
    /// process, and copies of it that it starts.
    pub(crate) fn join(&self, unaided: u32, timeout: Duration) -> Result<Ranks> {
        self.join_within(unaided, timeout, timeout)
    }

    /// As [`Self::join`]. The ranks of a launcher get `start_time` to arrive.
    pub(crate) fn join_within(
        &self,
        unaided: u32,
        timeout: Duration,
        start_time: Duration,
    ) -> Result<Ranks> {
        let new = |rank, size, network| Ranks {
            tolerates_loss: self.tolerates_loss,
            ..Ranks::new(rank, size, network, timeout)
        };
        let mut rendezvous = self.rendezvous()?;
        if let Some(launcher) = self.launcher() {
            match Mpi::start(
                launcher,
                self.mpi_lib.as_deref(),
                self.threads,
                [timeout, start_time],
            )? {
                Some(mpi) => {
                    let ranks = new(mpi.rank, launcher.size, Network::Mpi(mpi));
                    let ranks = ranks.introduce(Member::this_process(), &[], start_time);
                    return ranks.inspect_err(|error| mpi.abort(&Err(error.clone()), true));
                }
                None => rendezvous = Some(Rendezvous::detect(None, false)?),
            }
        }
        let size = self.expected(unaided)?.unwrap_or(unaided);
        let wait = tcp::Wait {
            time: if rendezvous.is_some() {
                start_time
            } else {
                self.listen_time.unwrap_or(timeout)
            },
            tolerates_absence: self.tolerates_loss,
        };
        let star = match (&rendezvous, &self.listen, &self.connect) {
            (Some(found), ..) if found.size == 1 => return Ranks::alone(timeout),
            (Some(found), ..) => Star::join(found, wait).map_err(|error| match self.join {
                true => error,
                false => error.within("srun has no MPI that busmark can use (see its --mpi flag), so the ranks meet over TCP"),
            })?,
            (_, Some(address), _) => Star::listen(address, size, wait)?,
            (.., Some(address)) => Star::connect(address, tcp::own_token(), None, timeout)?,
            _ if size == 1 => {
 self.mention_world_size();
 return Ranks::alone(timeout);
 }
            _ => Star::on_this_host(size, wait)?,
        };
        let absent = star.absent_ranks(wait.time);
        let ranks = new(star.rank, star.size, Network::Tcp(Box::new(star)));
        ranks.world.lost.borrow_mut().extend(absent);
        let hosts = rendezvous.map(|found| found.hosts).unwrap_or_default();
        ranks.introduce(Member::this_process(), &hosts, wait.time)
    }

    fn mention_world_size(&self) {
        let size =
            std::env::var("WORLD_SIZE").ok().and_then(|text| text.trim().parse::<u32>().ok());
        if let Some(size @ 2..) = size.filter(|_| self.is_unaided()) {
            tell(&format!(
                "note: WORLD_SIZE is {size}, but this process runs alone; give --join to work with \
                 the others, or --local"
            ));
        }
    }
}
