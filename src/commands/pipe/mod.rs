//! `pipe`: runs the ladder on each transport in turn, and keeps what it has when a rank is lost.

mod journal;
mod reuse_trial;
mod validate;

pub(crate) use validate::check_ranks;

use crate::backends::Hardware;
use crate::backends::transport::{Kind, Setup};
use crate::engine::messages::{self, Endpoint};
use crate::error::Result;
use crate::plan::pipe::{Plan, partner};
use crate::ranks::Ranks;
use crate::report::{self, Command, Note, Pipe, Report, Status, TransportSummary};
use crate::session::{self, Context, Journal, Progress, Reports, Request};
use crate::system::System;

/// A plan that has passed the checks that need no other rank.
pub(crate) struct Session {
    plan: Plan,
    request: Request,
    hardware: Hardware,
    /// For a ladder that is climbed in several sessions: the largest size of the earlier ones.
    pub passed_bytes: Option<u64>,
    /// Whether damage is followed by a trial that looks for its cause.
    explains_damage: bool,
    /// Remarks on the flags, for the report.
    notes: Vec<Note>,
}

impl Session {
    /// `launched` tells whether an MPI launcher started this process.
    pub(crate) fn plan(plan: Plan, request: Request, launched: bool) -> Result<Self> {
        validate::check_plan(&plan, launched)?;
        validate::check_pages(&plan, &request.settings)?;
        let system =
            if plan.memory.is_some() { System::discover() } else { System::discover_host() };
        let mut hardware = Hardware::new(system, request.settings.timeout);
        validate::open_gpu(&plan, &mut hardware)?;
        validate::check_memory(&plan, &hardware.system, 2, 1)?;
        Ok(Self {
            plan,
            request,
            hardware,
            passed_bytes: None,
            explains_damage: false,
            notes: Vec::new(),
        })
    }

    pub(crate) fn with_notes(self, notes: Vec<Note>) -> Self {
        Self { notes, ..self }
    }

    /// The report before anything is measured.
    pub(crate) fn list(&self, ranks: u32) -> Report {
        let summary =
            |&name: &&str| TransportSummary { transport: name.into(), ..Default::default() };
        let transports = self.plan.transports.iter().map(summary).collect();
        let mut options = session::options(&self.request.settings, self.plan.range);
        options.extend(self.plan.options());
        Report {
            seed: Some(self.request.settings.seed),
            options,
            notes: [session::weaknesses(&self.request.settings), self.notes.clone()].concat(),
            tests: self.plan.listing(ranks),
            pipe: Some(Pipe { transports }),
            ..Report::new(Command::Pipe, self.hardware.system.clone())
        }
    }

    /// Makes sure that all ranks mean to run the same, and can.
    pub(crate) fn verify_same_plan(&mut self, ranks: &Ranks) -> Result<Journal<Report>> {
        check_ranks(ranks.size())?;
        let mut options = self.request.common_options();
        options.extend(self.plan.options());
        // Hosts name and number their NICs differently.
        options.retain(|flag, _| !["nics", "nic-port", "gid-index"].contains(&flag.as_str()));
        ranks.compare_plans("pipe", &options)?;
        self.request.settings.seed = ranks.broadcast(&self.request.settings.seed)?;
        let neighbours = (0..ranks.size()).filter(|&rank| ranks.shares_host_with(rank)).count();
        let fits =
            validate::check_memory(&self.plan, &self.hardware.system, ranks.size(), neighbours);
        let check_pair = |kind: &Kind| (kind.check_pair)(&self.setup(ranks));
        ranks.agree(fits.and_then(|()| Kind::all_in(&self.plan).try_for_each(check_pair)))?;

        let mut report = self.list(ranks.size());
        // The commands that reproduce a fault are made from it.
        report.arguments = session::command_line();
        session::list_ranks(&mut report, ranks);
        Ok(Journal::new(report))
    }

    /// The whole command on this rank.
    pub(crate) fn execute(mut self, ranks: &Ranks, context: &mut Context) -> Result<Reports> {
        let journal = self.verify_same_plan(ranks)?;
        if self.request.dry_run {
            return Ok(Reports::of_one(journal.report(None), None));
        }
        let drafted = journal.clone();
        context.sink.set_partner(ranks, partner(ranks.rank(), ranks.size()));
        context.sink.keep_drafts(move |why| Reports::of_one(drafted.report(Some(why)), None));
        self.explains_damage = true;
        let mut heard = 0;
        let ending = self.run(ranks, &journal, &mut |doing, done| {
            let count = journal.edit(|report| report.tests.len());
            let ended = heard..(done * count as f64).round() as usize;
            heard = ended.end;
            let tests = journal.edit(|report| report.tests[ended].to_vec());
            tests.iter().for_each(|test| context.test_finished(test));
            context.progress(doing, done);
        });
        drop(self);
        Ok(Reports::of_one(journal.report(ending.as_ref().err()), ending.err()))
    }

    fn setup<'a>(&'a self, ranks: &'a Ranks) -> Setup<'a> {
        let gpu = self.plan.memory.and_then(|at| self.hardware.system.gpus.get(at.index as usize));
        Setup { plan: &self.plan, ranks, partner: partner(ranks.rank(), ranks.size()), gpu }
    }

    /// An error means that the run was cut short; the journal has all that came before.
    pub(crate) fn run(
        &self,
        ranks: &Ranks,
        journal: &Journal<Report>,
        progress: Progress,
    ) -> Result<()> {
        let mut endpoint = ranks.agree(Endpoint::new(
            &self.plan,
            &self.request.settings,
            ranks,
            &self.hardware,
        ))?;
        let sizes = self.plan.sizes();
        let all = sizes.len() * self.plan.transports.len();
        for (number, kind) in Kind::all_in(&self.plan).enumerate() {
            let tests = number * sizes.len()..(number + 1) * sizes.len();
            let opened = (kind.open)(&self.setup(ranks));
            // If the ranks are still in step, the next transport can have its turn.
            let opened = ranks.agree(opened);
            ranks.barrier()?;
            let mut transport = match opened {
                Ok(transport) => transport,
                Err(error) => {
                    journal
                        .edit(|report| abandon(&mut report.tests[tests], Some(error.to_string())));
                    continue;
                }
            };
            journal.edit(|report| {
                report.pipe.get_or_insert_default().transports[number].details =
                    transport.details();
            });
            let mut passed_bytes = self.passed_bytes;
            for (index, &bytes) in tests.clone().zip(&sizes) {
                progress(
                    &journal.edit(|report| report.tests[index].name.clone()),
                    index as f64 / all as f64,
                );
                let (tallies, outcome) =
                    endpoint.measure(&mut *transport, bytes, index == tests.start);
                let has_halted = tallies.iter().any(messages::Tally::has_halted);
                journal.edit(|report| {
                    messages::combine(
                        &mut report.tests[index],
                        tallies,
                        self.plan.mode,
                        passed_bytes,
                    );
                    match &outcome {
                        Err(error) => journal::cut_short(&mut report.tests[index], error),
                        Ok(()) if has_halted => {
                            abandon(&mut report.tests[index + 1..tests.end], None)
                        }
                        Ok(()) => {}
                    }
                });
                outcome?;
                if has_halted {
                    break;
                }
                passed_bytes = passed_bytes.max(Some(bytes));
            }
            if self.explains_damage && kind.name == "mpi" {
                let trial =
                    self.try_reused_buffers(ranks, journal, &mut endpoint, &mut *transport)?;
                journal.edit(|report| {
                    report.pipe.get_or_insert_default().transports[number].reuse_trial = trial
                });
            }
        }
        Ok(())
    }
}

/// Gives up the rest of a transport's sizes. A `failure` is blamed on the first of them.
fn abandon(tests: &mut [report::Test], failure: Option<String>) {
    for test in tests.iter_mut() {
        test.reason = Some("its transport had failed".into());
    }
    if let (Some(first), Some(_)) = (tests.first_mut(), &failure) {
        (first.status, first.reason) = (Status::Error, failure);
    }
}
