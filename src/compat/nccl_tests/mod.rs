//! Standing in for the `*_perf` programs of nccl-tests.

mod json;
mod options;
mod table;

use itertools::{Itertools, iproduct};

use self::options::{MAX_ROWS, Options, variable};
use crate::commands::collective::Session;
use crate::console::print;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::collective::{Case, Collective, Placement, Plan};
use crate::ranks::{RankOptions, Ranks};
use crate::render::words;
use crate::report::{CollectiveCalls, Status, Test};
use crate::session::{Context, Observer, Request, Sink, Size, launch};
use crate::system::System;
use crate::units::SizeRange;

/// By [`Collective`].
pub(super) const NAMES: [&str; 9] = [
    "all_reduce_perf",
    "all_gather_perf",
    "reduce_scatter_perf",
    "alltoall_perf",
    "broadcast_perf",
    "reduce_perf",
    "gather_perf",
    "scatter_perf",
    "sendrecv_perf",
];
/// The share of `NCCL_TESTS_MIN_BW` that passes.
const LEAST_SHARE: f64 = 0.9;

pub(super) fn main(collective: Collective, arguments: &[String]) -> Result<Status> {
    let Some(options) = super::parse::<Options>(NAMES[collective as usize], arguments)? else {
        return Ok(Status::Skipped);
    };
    let defaults = Settings::default();
    let timeout = options.timeout().unwrap_or(defaults.timeout);
    let settings = Settings {
        length: Length::Iterations(options.iters),
        warmups: options.warmup_iters.max(1),
        timeout,
        ..defaults
    };
    let begin = || {
        options.refuse_unsupported()?;
        let sizes = SizeRange { first: options.minbytes, last: options.maxbytes };
        let plan = Plan {
            types: options.types()?,
            reductions: options.reductions()?,
            placements: vec![Placement::OutOfPlace, Placement::InPlace],
            root: options.root,
            grouping: options.grouping()?,
            groups_processes: true,
            ..Plan::of(collective, sizes)
        };
        Ok((plan, options.sizes()?, variable::<f64>("NCCL_TESTS_MIN_BW")?))
    };
    launch(
        (&RankOptions::default(), 1),
        timeout,
        &Sink::silent(),
        begin,
        |(plan, sizes, least), ranks| {
            let mut rows = Rows {
                options: &options,
                collective,
                speaks: ranks.rank() == 0,
                least_gb_per_s: least,
                devices: Vec::new(),
                halves: Vec::new(),
                printed: Ok(()),
            };
            let status = run(plan, &sizes, settings, &mut rows, ranks)?;
            let (rate, is_fast_enough) = (rows.mean_bus_gb_per_s(), rows.is_fast_enough());
            rows.print(&table::footer(
                NAMES[collective as usize],
                rows.damaged_tests(),
                rate,
                is_fast_enough,
            ));
            let speed = if is_fast_enough == Some(false) { Status::Slow } else { Status::Pass };
            rows.printed.map(|()| status.worse(speed))
        },
    )
}

fn run(
    plan: Plan,
    sizes: &[u64],
    settings: Settings,
    rows: &mut Rows,
    ranks: &Ranks,
) -> Result<Status> {
    let (options, collective) = (rows.options, rows.collective);
    let count = options.nthreads * options.ngpus;
    if rows.speaks && (options.nthreads > 1 || options.parallel_init > 0) {
        super::warn("-t and -p start no threads: one thread drives all GPUs of a process");
    }
    let system = || {
        let first = variable::<u16>("NCCL_TESTS_DEVICE")?
            .map_or(ranks.place_on_host() as u32 * count, u32::from);
        let mut system = super::copies::discover_gpus()?;
        if system.gpus.len() < (first + count) as usize {
            let (last, found) = (first + count - 1, system.gpus.len());
            return Err(Error::input(format!(
                "-g and -t ask for GPUs {first} to {last}, and {} has {found}",
                system.host
            )));
        }
        system.select_gpus(&Vec::from_iter(first..first + count)).map(|()| system)
    };
    let system: System = ranks.agree(system())?;
    let group = plan.grouping.map_or(0, |grouping| grouping.colour(ranks.rank(), 0, 0));
    let own = (ranks.rank() * count..)
        .zip(&system.gpus)
        .map(|(rank, gpu)| table::Device::new(rank, group, &system.host, gpu));
    rows.devices = ranks.gather(&Vec::from_iter(own))?.unwrap_or_default().concat();
    let files =
        [options.output_file.as_deref().map(json::unused_name), options.rccl_output_file.clone()];
    let files = files.map(|file| file.filter(|_| rows.speaks));
    ranks.agree(files.iter().flatten().try_for_each(|file| json::check_writable(file)))?;
    let request = Request::new(settings, Size::Given(plan.sizes));
    let session = ranks.agree(Session::plan(plan, request, system, None))?;
    let version = session.library_version();
    files[0]
        .iter()
        .for_each(|file| rows.print(&format!("# Writing JSON output to {}\n", file.display())));
    rows.print(&table::preamble(NAMES[collective as usize], version, options, &rows.devices));

    let cases = |plan: &Plan, group_size| {
        let reductions = plan
            .reductions
            .iter()
            .map(|&one| collective.reduces().then_some(one))
            .dedup()
            .collect_vec();
        let all = iproduct!(
            &plan.types,
            reductions,
            0..options.run_cycles,
            sizes,
            [false, collective.can_run_in_place()]
        );
        let case = |(&element, reduction, _, &bytes, is_in_place)| Case {
            collective,
            element,
            reduction,
            is_in_place,
            root: plan.root,
            ranks: group_size,
            count: collective.count(bytes, element, group_size),
        };
        let cases = Vec::from_iter(all.map(case).take(2 * MAX_ROWS + 1));
        let too_many = || {
            Error::input(format!(
                "the sizes, types, operations and cycles make over {MAX_ROWS} rows"
            ))
        };
        Some(cases).filter(|cases| cases.len() <= 2 * MAX_ROWS).ok_or_else(too_many)
    };
    let reports = session.execute_cases(&cases, ranks, &mut Context::without_outputs(rows))?;
    let report = reports.whole.unwrap_or(reports.own);
    report.culprits.iter().for_each(|culprit| {
        super::tell(
            "culprit",
            &format!("{} (rank {}), {}", culprit.host, culprit.rank, culprit.text),
        )
    });
    let [of_nccl_tests, of_rccl_tests] = files;
    of_nccl_tests
        .map_or(Ok(()), |file| json::write(&file, &json::of_nccl_tests(rows, &report, version)))?;
    of_rccl_tests.map_or(Ok(()), |file| {
        json::write(&file, &json::of_rccl_tests(rows, sizes.len(), ranks))
    })?;
    // The run had begun, so any ending is a failure.
    reports.ending.map_or(Ok(report.status), |error| match error {
        Error::Unavailable(message) => Err(Error::Failed(message)),
        other => Err(other),
    })
}

/// One test.
struct Half {
    calls: CollectiveCalls,
    /// The microseconds, algbw and busbw. A test with damage has none.
    figures: Option<[f64; 3]>,
    /// `None` where nccl-tests would not have checked it.
    wrong: Option<u64>,
}

/// Prints each test as one half of a row.
struct Rows<'a> {
    options: &'a Options,
    collective: Collective,
    speaks: bool,
    least_gb_per_s: Option<f64>,
    devices: Vec<table::Device>,
    halves: Vec<Half>,
    printed: Result<()>,
}

impl Rows<'_> {
    fn print(&mut self, text: &str) {
        if self.speaks && self.printed.is_ok() {
            self.printed = print(text);
        }
    }

    fn damaged_tests(&self) -> usize {
        self.halves.iter().filter(|half| half.wrong > Some(0)).count()
    }

    fn mean_bus_gb_per_s(&self) -> f64 {
        let rates = self.halves.iter().map(|half| half.figures.map_or(0.0, |[.., bus]| bus));
        super::mean(&Vec::from_iter(rates))
    }

    /// It is known only under `NCCL_TESTS_MIN_BW`.
    fn is_fast_enough(&self) -> Option<bool> {
        let least = self.least_gb_per_s.filter(|_| self.speaks)?;
        Some(self.mean_bus_gb_per_s() >= LEAST_SHARE * least)
    }
}

impl Observer for Rows<'_> {
    fn test_finished(&mut self, test: &Test) {
        let Some(calls) = test.collective.clone().filter(|_| self.speaks) else { return };
        let figures = table::seconds(test, self.options.average).map(|seconds| {
            let rate = calls.bytes as f64 / seconds / 1e9;
            [1e6 * seconds, rate, rate * self.collective.bus_factor(calls.group_size)]
        });
        let wrong: u64 = test.transfers.iter().map(|one| one.corrupt_iterations).sum();
        let is_second = self.halves.len() % 2 == 1;
        let is_shown = wrong > 0 || self.options.check > 0 && calls.in_place == is_second;
        let wrong = is_shown.then_some(wrong);
        let half = table::half(figures, wrong);
        self.print(&if is_second { half + "\n" } else { table::row_start(&calls) + &half });
        self.halves.push(Half { calls, figures, wrong });
        words::trouble(test).iter().for_each(|line| crate::console::tell(line));
    }

    fn is_cancelled(&self) -> bool {
        self.printed.is_err()
    }
}
