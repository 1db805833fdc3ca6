//! `stress`: mixes of all the transfers that this machine can make.

use std::collections::HashSet;

use clap::ValueEnum;
use itertools::{Itertools, iproduct};

use super::{Counts, devices, omission_note, refuse_idle};
use crate::error::{Error, Result};
use crate::plan::language::Inventory;
use crate::plan::{
    ExecutorId, ExecutorKind, Location, MemoryKind, Route, Test, Transfer, validate,
};
use crate::report::{Note, Omission};
use crate::system::System;
use crate::text::quoted;
use crate::units::SizeRange;

const DEFAULT_MEMORIES: &str = "CGN";
const DEFAULT_EXECUTORS: &str = "CGD";
const DEFAULT_MOST_AT_ONCE: u32 = 8;
const MAX_AT_ONCE: u32 = 256;
const MAX_ROUTES: usize = 1 << 17;
/// A copy engine fills memory in whole words.
const FILL_WORD_BYTES: u64 = 4;

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct Options {
    /// How the mixes are chosen
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub order: Order,

    /// How many transfers run at once, such as 4 or 1..24 [default: 1..8]
    #[arg(long, value_name = "LIST")]
    pub transfers: Option<Counts>,

    /// The memories to read, by their letters; N is none [default: CGN]
    #[arg(long, value_name = "LETTERS", value_parser = memory_letters)]
    pub sources: Option<String>,

    /// The memories to write [default: CGN]
    #[arg(long, value_name = "LETTERS", value_parser = memory_letters)]
    pub destinations: Option<String>,

    /// The executors, out of C, G, D and T [default: CGD]
    #[arg(long, value_name = "LETTERS", value_parser = executor_letters)]
    pub executors: Option<String>,

    /// Blocks for each transfer by a GPU's kernel [default: the fastest]
    #[arg(long, value_name = "N")]
    pub workers: Option<u32>,

    /// Threads for each transfer by CPUs [default: the fastest]
    #[arg(long, value_name = "N")]
    pub threads: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Order {
    /// Drawn from the seed; a route may come twice in a mix
    #[default]
    Random,
    /// Each route alone, then every pair, and so on
    Ordered,
}

fn memory_letters(text: &str) -> Result<String, String> {
    letters(text, "CPHBDKGFUMN")
}

fn executor_letters(text: &str) -> Result<String, String> {
    letters(text, "CGDT")
}

/// The letters given, each once, in the order of those `allowed`.
fn letters(text: &str, allowed: &str) -> Result<String, String> {
    let given = text.to_uppercase().replace(',', "");
    if given.is_empty() || !given.chars().all(|letter| allowed.contains(letter)) {
        return Err(format!("{} is not made of the letters {allowed}", quoted(text)));
    }
    Ok(allowed.chars().filter(|&letter| given.contains(letter)).collect())
}

/// What the mixes are made of.
#[derive(Clone, Debug)]
pub(crate) struct Mixer {
    /// One for each route that works here. There is at least one.
    pub candidates: Vec<Transfer>,
    at_once: Vec<usize>,
    order: Order,
}

/// A route, and why it does not work.
type RefusedRoute = (Route, String);

fn ends(system: &System, letters: &str) -> Vec<Vec<Location>> {
    let of_letter = |letter| match MemoryKind::from_letter(letter) {
        Some(kind) => devices::all_of(system, kind).into_iter().map(|at| vec![at]).collect(),
        None => vec![Vec::new()],
    };
    letters.chars().flat_map(of_letter).collect()
}

pub(crate) fn movers(system: &System, letters: &str) -> Vec<ExecutorId> {
    let of_kind = |kind: ExecutorKind| {
        let count = if kind.is_gpu() { system.gpus.len() } else { system.numa_nodes.len() };
        (0..count as u32).map(move |index| ExecutorId::new(kind, index))
    };
    letters.chars().filter_map(ExecutorKind::from_letter).flat_map(of_kind).collect()
}

fn letter_of(end: &[Location]) -> char {
    end.first().map_or('N', |at| at.kind.letter())
}

impl Options {
    /// The transfers that work, and the routes that do not.
    fn sort_routes(&self, system: &System) -> Result<(Vec<Transfer>, Vec<RefusedRoute>)> {
        let [sources, destinations] = [&self.sources, &self.destinations]
            .map(|letters| ends(system, letters.as_deref().unwrap_or(DEFAULT_MEMORIES)));
        let movers = movers(system, self.executors.as_deref().unwrap_or(DEFAULT_EXECUTORS));
        if movers.len() * sources.len() * destinations.len() > MAX_ROUTES {
            let cause = format!("over the limit of {MAX_ROUTES} routes; use fewer GPUs or letters");
            return Err(Error::input(cause));
        }
        let systems = std::slice::from_ref(system);
        let (inventory, mut working, mut refused) = (Inventory::of(systems), vec![], vec![]);
        for (&mover, from, to) in iproduct!(&movers, &sources, &destinations) {
            let mut transfer = Transfer::new(from, mover, to, FILL_WORD_BYTES);
            let tests = [Test { transfers: vec![transfer.clone()], ..Test::default() }];
            let refusal = validate::check(&tests, systems, &inventory).err();
            // A warning means that the driver would not take the route as it is written.
            let warning = || validate::warnings(&tests[0], systems).pop().map(|(_, text)| text);
            if let Some(reason) = refusal.map(|error| error.to_string()).or_else(warning) {
                refused.push((transfer.route, reason));
                continue;
            }
            transfer.workers = match mover.kind {
                ExecutorKind::Cpu => self.threads,
                ExecutorKind::Dma => None,
                _ => self.workers,
            };
            working.push(transfer);
        }
        Ok((working, refused))
    }

    fn candidates(&self, system: &System) -> Result<Vec<Transfer>> {
        let (working, refused) = self.sort_routes(system)?;
        type Part = fn(&Route) -> char;
        let parts: [(_, _, Part); 3] = [
            ("--executors", &self.executors, |route| route.mover.kind.letter()),
            ("--sources", &self.sources, |route| letter_of(&route.sources)),
            ("--destinations", &self.destinations, |route| letter_of(&route.destinations)),
        ];
        for (flag, letters, part) in parts {
            let is_unused = |&letter: &char| !working.iter().any(|t| part(&t.route) == letter);
            if let Some(letter) = letters.iter().flat_map(|text| text.chars()).find(is_unused) {
                let example = refused.iter().find(|(route, _)| part(route) == letter);
                let why = example.map_or("there is no GPU", |(_, reason)| reason);
                return Err(Error::unavailable(format!(
                    "{flag}: no route can use {letter}: {why}"
                )));
            }
        }
        if working.is_empty() {
            return Err(Error::unavailable(
                "there is no memory and executor that this process may use",
            ));
        }
        let uses = |kinds: &[_]| working.iter().any(|t| kinds.contains(&t.route.mover.kind));
        let (blocks, threads) =
            (uses(&[ExecutorKind::Kernel, ExecutorKind::Bulk]), uses(&[ExecutorKind::Cpu]));
        refuse_idle(&[("--workers", self.workers.is_some() && !blocks)], "no kernel takes part")?;
        refuse_idle(&[("--threads", self.threads.is_some() && !threads)], "no CPU takes part")?;
        Ok(working)
    }
}

impl Mixer {
    pub(crate) fn new(system: &System, options: &Options) -> Result<Self> {
        let candidates = options.candidates(system)?;
        let (most, why) = match candidates.len() as u32 {
            routes if options.order == Order::Ordered && routes < MAX_AT_ONCE => {
                (routes, "an ordered mix takes each route once")
            }
            _ => (MAX_AT_ONCE, "that is the limit"),
        };
        let at_once = match &options.transfers {
            Some(counts) if counts.largest() > most => {
                return Err(Error::input(format!("--transfers can be at most {most}: {why}")));
            }
            Some(counts) => counts.values().iter().map(|&count| count as usize).collect(),
            None => Vec::from_iter(1..=DEFAULT_MOST_AT_ONCE.min(most) as usize),
        };
        Ok(Self { candidates, at_once, order: options.order })
    }

    /// Tests that between them use every route, and as much of each memory as any mix can. If they
    /// pass the checks, so do all mixes.
    pub(crate) fn extremes(&self, sizes: SizeRange) -> Vec<Test> {
        let (most, mut seen) = (self.at_once.last().copied().unwrap_or(1), HashSet::new());
        let name = format!("a mix of {most} transfers");
        let tests = self.candidates.iter().map(|candidate| {
            let is_new = seen.insert((&candidate.route.sources, &candidate.route.destinations));
            let transfers = vec![sized(candidate, sizes.last); if is_new { most } else { 1 }];
            Test { name: name.clone(), transfers, ..Test::default() }
        });
        tests.collect()
    }

    /// The mixes, without end: ordered ones start over. They depend on nothing but the arguments.
    pub(crate) fn tests(&self, sizes: SizeRange, seed: u32) -> impl Iterator<Item = Test> {
        let (routes, mut random) = (self.candidates.len(), fastrand::Rng::with_seed(seed.into()));
        let sets = move |&size: &usize| (0..routes).combinations(size);
        let mut ordered = self.at_once.iter().flat_map(sets).cycle();
        (1u64..).map(move |number| {
            let chosen = match self.order {
                Order::Ordered => ordered.next().unwrap_or_default(),
                Order::Random => {
                    let count = self.at_once[random.usize(..self.at_once.len())];
                    (0..count).map(|_| random.usize(..routes)).collect()
                }
            };
            let transfer = |route| sized(&self.candidates[route], draw_size(sizes, &mut random));
            let transfers = chosen.into_iter().map(transfer).collect();
            Test { name: format!("test {number}"), transfers, ..Test::default() }
        })
    }
}

/// Names the pairs of GPUs that no route joins.
pub(crate) fn unreached_peers(system: &System) -> Option<Note> {
    let gpus = 0..system.gpus.len() as u32;
    let pairs = iproduct!(gpus.clone(), gpus);
    let cut_off = pairs.filter(|&(from, to)| !devices::has_peer_access(system, from, to));
    let names: Vec<_> = cut_off.map(|(from, to)| format!("GPU {from} to GPU {to}")).collect();
    (!names.is_empty()).then(|| omission_note(Omission::NoPeerAccess, names))
}

fn sized(candidate: &Transfer, bytes: u64) -> Transfer {
    let Route { sources, mover, .. } = &candidate.route;
    let unit =
        if mover.kind == ExecutorKind::Dma && sources.is_empty() { FILL_WORD_BYTES } else { 1 };
    Transfer { bytes: (bytes / unit).max(1) * unit, ..candidate.clone() }
}

/// Any number of bytes in the range, with each doubling as likely as the next.
fn draw_size(sizes: SizeRange, random: &mut fastrand::Rng) -> u64 {
    let steps = sizes.doublings();
    random.choice(steps.windows(2)).map_or(sizes.last, |step| random.u64(step[0]..=step[1]))
}
