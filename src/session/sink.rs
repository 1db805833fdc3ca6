//! Saving a command's reports: which rank writes what, drafts on the way, and early endings.

use std::time::{Duration, Instant};

use super::outputs::{Outputs, names_host};
use super::{Journal, OutputOptions, Reports};
use crate::console::complain;
use crate::error::{Error, Result};
use crate::ranks::{ExitStatus, RankOptions, Ranks};
use crate::report::{Command, Note, Report, Status};
use crate::{interrupt, watchdog};

const DRAFT_INTERVAL: Duration = Duration::from_secs(1);

/// The measuring thread and the watchdog share it, and only the first to come delivers.
#[derive(Clone)]
pub(crate) struct Sink(Journal<State>);

type Drafter = Box<dyn Fn(&Error) -> Reports + Send>;

struct State {
    options: OutputOptions,
    /// The report of a command that ends before it has one of its own.
    blank: Report,
    started: Instant,
    role: Role,
    /// The outputs for the report of all ranks, and those for this host's.
    opened: Option<[Outputs; 2]>,
    drafter: Option<Drafter>,
    /// The worst status of any result so far.
    worst: Status,
    /// Whether there is a result that no draft has.
    is_stale: bool,
    next_draft: Instant,
    delivered: Option<Status>,
}

/// What this rank writes.
#[derive(Default)]
struct Role {
    prints: bool,
    writes_files: bool,
    writes_host_files: bool,
    /// A launcher kills the other ranks outright when one dies.
    is_launched: bool,
    /// Whether it has the results of all ranks, and writes them if rank 0 is lost.
    backs_up_root: bool,
    /// Whether it writes the lists of good and bad hosts, which only rank 0 knows.
    writes_lists: bool,
    exit_status: ExitStatus,
    /// What to call this rank in an error, if there are others.
    name: Option<String>,
}

impl Sink {
    /// `timeout` is `--timeout`, if it was given.
    pub(crate) fn new(blank: Report, options: &OutputOptions, timeout: Option<Duration>) -> Self {
        let (started, options) = (Instant::now(), OutputOptions { timeout, ..options.clone() });
        Self(Journal::new(State {
            options,
            blank,
            started,
            role: Role::default(),
            opened: None,
            drafter: None,
            worst: Status::Pass,
            is_stale: false,
            next_draft: started + DRAFT_INTERVAL,
            delivered: None,
        }))
    }

    /// One that writes nothing, for the library and for the tools that have their own output.
    pub(crate) fn silent() -> Self {
        let options = OutputOptions { is_silent: true, ..OutputOptions::default() };
        Self::new(Report::blank(Command::As), &options, None)
    }

    pub(super) fn given_timeout(&self) -> Option<Duration> {
        self.0.edit(|state| state.options.timeout)
    }

    /// Such as `check` or `preset a2a`.
    pub(super) fn command(&self) -> String {
        self.0.edit(|state| state.blank.full_command())
    }

    /// From here on, a stuck call leaves a report. Until the ranks have joined, none knows whether
    /// it is rank 0, so each would write the files.
    pub(super) fn start(&self, options: &RankOptions) {
        let (is_launched, writes_files) = (options.is_launched(), !options.is_known_follower());
        let role = Role {
            prints: writes_files && options.launcher().is_none(),
            writes_files,
            writes_host_files: writes_files || is_launched,
            is_launched,
            writes_lists: options.expected(1) == Ok(Some(1)),
            exit_status: options.exit_status,
            ..Role::default()
        };
        self.0.edit(|state| state.role = role);
        let sink = self.clone();
        watchdog::policy().rescue =
            Some(Box::new(move |call, error| sink.0.edit(|state| Ok(state.rescue(call, error)))));
    }

    /// A `{host}` file gets the report of the first rank on that host. A rank that a person started
    /// writes its other outputs too.
    pub(super) fn set_ranks(&self, ranks: &Ranks) {
        let (rank, members) = (ranks.rank() as usize, ranks.members());
        let is_first = members[..rank].iter().all(|other| other.host != members[rank].host);
        let prints = ranks.has_own_terminal();
        self.0.edit(|state| {
            let has_one_report = matches!(state.blank.kind(), Some(Command::Check | Command::Pipe));
            (state.role.prints, state.role.writes_files) = (prints, prints);
            state.role.writes_lists = rank == 0;
            state.role.writes_host_files = is_first || prints && has_one_report;
            state.role.name = (ranks.size() > 1).then(|| ranks.name(ranks.rank()));
            state.opened = None;
        });
    }

    /// For a command whose ranks work in pairs, and all have all the results.
    pub(crate) fn set_partner(&self, ranks: &Ranks, partner: u32) {
        let name = format!("{}, paired with {}", ranks.name(ranks.rank()), ranks.name(partner));
        let backs_up_root = ranks.mpi().is_some() && ranks.rank() == 1;
        self.0.edit(|state| {
            (state.role.name, state.role.backs_up_root) = (Some(name), backs_up_root)
        });
    }

    /// Makes sure that every file can be written, before any time is spent measuring.
    pub(crate) fn open(&self) -> Result<()> {
        self.0.edit(State::open)
    }

    /// `drafter` makes the reports as they would be if an error ended the command now.
    pub(crate) fn keep_drafts(&self, drafter: impl Fn(&Error) -> Reports + Send + 'static) {
        self.0.edit(|state| {
            state.drafter = Some(Box::new(drafter));
            if state.role.is_launched {
                (state.is_stale, state.next_draft) = (true, Instant::now());
            }
        });
    }

    /// Notes that there is a new result. Bad news does not wait for the next draft's turn.
    pub(crate) fn record(&self, status: Status) {
        self.0.edit(|state| {
            state.is_stale = true;
            if state.worst.worse(status) != state.worst {
                (state.worst, state.next_draft) = (status, Instant::now());
            }
        });
    }

    /// Renews the files, if they lack a result and a draft is due.
    pub(crate) fn save_draft(&self) {
        self.0.edit(State::save_draft);
    }

    /// Renews the files before a step that may end the process.
    pub(crate) fn save_draft_now(&self) {
        self.0.edit(|state| {
            (state.is_stale, state.next_draft) = (true, Instant::now());
            state.save_draft();
        });
    }

    /// Writes to every output, even if one fails, and returns the status to exit with.
    pub(crate) fn deliver(&self, mut reports: Reports, ranks: &Ranks) -> Status {
        let (ending, root_is_lost) = (reports.ending.take(), ranks.stands_in_for_root());
        let status = self.0.edit(|state| state.deliver(reports, root_is_lost));
        let is_news = |error: &&Error| ranks.size() > 1 || **error != Error::Interrupted;
        if ranks.has_own_terminal() || root_is_lost {
            ending.iter().filter(is_news).for_each(complain);
        }
        status
    }

    /// Has the files say that the machine stopped the command. A mistake in the request, or a
    /// signal, leaves them as they were.
    pub(super) fn abandon(&self, error: &Error) {
        if matches!(error, Error::Unavailable(_) | Error::Failed(_)) {
            self.0.edit(|state| {
                state.role.prints = false;
                state.deliver(state.cut_short(error), false)
            });
        }
    }
}

impl State {
    fn open(&mut self) -> Result<()> {
        let Self { options, blank, role, .. } = &*self;
        let open = |by_host, is_written| {
            options.open(&blank.host, |path| is_written && names_host(path) == by_host)
        };
        let mut shared = open(false, role.writes_files)?;
        if role.writes_lists {
            shared.add_lists(options, &blank.host)?;
        }
        self.opened = Some([shared, open(true, role.writes_host_files)?]);
        Ok(())
    }

    fn cut_short(&self, why: &Error) -> Reports {
        let blank = || Reports::of_one(self.blank.clone(), None);
        let mut reports = self.drafter.as_ref().map_or_else(blank, |draft| draft(why));
        let reason = Some(why.to_string());
        for report in reports.iter_mut() {
            report.status = report.status.worse(why.status());
            if report.tests.iter().all(|test| test.reason != reason) {
                report.notes.push(Note::new(Note::CUT_SHORT, why.to_string()));
            }
        }
        reports
    }

    fn stamp(&self, reports: &mut Reports) {
        for report in reports.iter_mut() {
            report.arguments = command_line();
            report.labels.extend(self.options.labels.iter().cloned());
            report.elapsed_seconds = self.started.elapsed().as_secs_f64();
        }
    }

    fn save_draft(&mut self) {
        let start = Instant::now();
        let is_due = self.is_stale && start >= self.next_draft && self.drafter.is_some();
        let has_files = |opened: &&[Outputs; 2]| opened.iter().any(Outputs::has_files);
        let Some([shared, by_host]) = self.opened.as_ref().filter(|_| is_due).filter(has_files)
        else {
            return;
        };
        let mut reports = self.cut_short(&Error::failed(Note::KILLED));
        self.stamp(&mut reports);
        // Metrics are scraped while the run goes on, and a healthy node must raise no alert.
        let with_metrics = self.worst != Status::Pass || self.role.is_launched;
        by_host.write_draft(&reports.own, with_metrics);
        shared.write_draft(reports.whole.as_ref().unwrap_or(&reports.own), with_metrics);
        // However long the report grows, drafts take no more than a tenth of the run.
        self.next_draft = Instant::now() + DRAFT_INTERVAL.max(9 * start.elapsed());
        self.is_stale = false;
    }

    fn deliver(&mut self, mut reports: Reports, root_is_lost: bool) -> Status {
        if let Some(status) = self.delivered {
            return status;
        }
        if root_is_lost && self.role.backs_up_root {
            (self.role.prints, self.role.writes_files, self.opened) = (true, true, None);
        }
        if self.opened.is_none() {
            self.open().unwrap_or_else(|error| complain(&error));
        }
        self.drafter = None;
        self.stamp(&mut reports);
        let shown = reports.whole.as_ref().unwrap_or(&reports.own);
        let [shared, by_host] = self.opened.take().unwrap_or_default();
        let printed = || if self.role.prints { self.options.print(shown) } else { true };
        let are_written = [by_host.write(&reports.own), shared.write(shown), printed()];
        let verdict = match self.role.exit_status {
            ExitStatus::Own => reports.own.status,
            ExitStatus::Cluster => reports.own.status.worse(shown.status),
        };
        let status =
            if are_written.contains(&false) { verdict.worse(Status::Error) } else { verdict };
        *self.delivered.insert(status)
    }

    /// Runs on the watchdog's thread.
    fn rescue(&mut self, call: &watchdog::Call, error: Error) -> u8 {
        let error = match &self.role.name {
            Some(name) => error.within(name),
            None => error,
        };
        // Had rank 0 been alive, its own watchdog would have ended all ranks by now.
        let root_is_lost = call.awaits_peer && interrupt::check().is_ok();
        let status = self.deliver(self.cut_short(&error), root_is_lost).worse(error.status());
        complain(&error);
        status.exit_status()
    }
}

pub(crate) fn command_line() -> Vec<String> {
    std::env::args_os().map(|word| word.to_string_lossy().into()).collect()
}
