//! The presets. Each reads its variables, plans its tests and lays out their figures.

mod a2a;
mod a2a_sweep;
mod bma_sweep;
mod choices;
mod curves;
mod gfx_sweep;
mod hbm;
mod healthcheck;
mod latency;
mod matrix;
mod nic;
mod nvme;
mod one2all;
mod p2p;
mod pod_a2a;
mod pod_p2p;
mod probes;
mod rings;
mod settings_sweep;
mod smoketest;
mod sweep;
mod tdm_sweep;
mod tournament;

use super::DEFAULT_BYTES;
use super::bench::Bench;
use super::options::Defaults;
use crate::error::{Error, Result};
use crate::report::Status;

#[derive(Clone, Copy)]
enum Body {
    /// It takes the usual default size, and has no verdict but its errors.
    Measures(fn(&Bench, u64) -> Result<()>),
    /// It takes the size only if one was given.
    Judges(fn(&Bench, Option<u64>) -> Result<Status>),
}

#[derive(Clone, Copy)]
pub(super) struct Preset {
    name: &'static str,
    purpose: &'static str,
    body: Body,
    takes_ranks: bool,
    pub defaults: Defaults,
    /// Its exit status when it does not pass.
    pub failure: u8,
}

const fn preset(name: &'static str, body: Body, failure: u8, purpose: &'static str) -> Preset {
    Preset { name, purpose, body, failure, takes_ranks: false, defaults: Defaults::USUAL }
}

const PRESETS: [Preset; 28] = {
    use Body::{Judges, Measures};
    const USUAL: Defaults = Defaults::USUAL;
    const SINGLE_STREAM: Defaults = Defaults { forces_single_stream: true, ..USUAL };
    [
        preset("a2a", Measures(a2a::run), 2, "Every GPU to every other, all at once")
            .on_ranks()
            .with(Defaults { unroll: Some(2), ..SINGLE_STREAM }),
        preset(
            "a2a_latency",
            Judges(latency::all_to_all),
            2,
            "Ping-pongs of all pairs of GPUs at once",
        )
        .on_ranks(),
        preset("a2a_n", Measures(nic::between_gpus), 2, "The same through the nearest NICs"),
        preset("a2asweep", Measures(a2a_sweep::run), 2, "a2a under each kernel setting")
            .with(SINGLE_STREAM),
        preset(
            "bmasweep",
            Judges(bma_sweep::run),
            2,
            "One GPU to all others, by copies and by batches",
        ),
        preset("empty", Judges(probes::empty), 2, "The cost of launching a kernel")
            .on_ranks()
            .with(Defaults { iterations: 5, ..USUAL }),
        preset("gfxsweep", Measures(gfx_sweep::run), 1, "A transfer under each kernel setting")
            .on_ranks(),
        preset("hbm", Judges(hbm::run), 2, "Each GPU reads its own memory")
            .on_ranks()
            .with(Defaults { iterations: 100, ..USUAL }),
        preset("healthcheck", Judges(healthcheck::run), 1, "Floors for eight gfx942 GPUs")
            .with(Defaults { ignores_variables: true, ..USUAL }),
        preset("nica2a", Measures(nic::all_to_all), 2, "Every NIC to every other in its group")
            .on_ranks(),
        preset("nicp2p", Measures(nic::pairs), 2, "Each pair of NICs").on_ranks(),
        preset("nicrings", Measures(nic::rings), 2, "Each NIC to its like on the next rank")
            .on_ranks(),
        preset("nvme", Judges(nvme::run), 2, "Each GPU to and from each storage path"),
        preset("one2all", Measures(one2all::run), 1, "One GPU with each set of its peers"),
        preset(
            "one2all_latency",
            Judges(latency::one_to_all),
            2,
            "Ping-pongs of each GPU with all others at once",
        )
        .on_ranks(),
        preset("p2p", Measures(p2p::run), 2, "Each pair of NUMA nodes and GPUs"),
        preset(
            "p2p_latency",
            Judges(latency::pairs),
            2,
            "A ping-pong of each pair of GPUs by itself",
        )
        .on_ranks(),
        preset("poda2a", Measures(pod_a2a::run), 2, "a2a over the GPUs of all ranks")
            .on_ranks()
            .with(Defaults { unroll: Some(2), ..SINGLE_STREAM }),
        preset("podp2p", Measures(pod_p2p::run), 2, "Each pair of GPUs of all ranks").on_ranks(),
        preset("ring_latency", Judges(latency::rings), 2, "Ping-pongs around rings of GPUs")
            .on_ranks(),
        preset("rings", Measures(rings::run), 2, "Each GPU to the next, all at once").on_ranks(),
        preset("rsweep", Judges(sweep::random), 1, "Random sets of transfers"),
        preset("scaling", Measures(curves::scaling), 1, "One GPU to each device, by block count"),
        preset("schmoo", Measures(curves::schmoo), 1, "Local and remote accesses, by block count"),
        preset("smoketest", Judges(smoketest::run), 2, "Whether common patterns arrive intact")
            .on_ranks()
            .with(Defaults { iterations: 2, warmups: 0, ..USUAL }),
        preset("sweep", Judges(sweep::ordered), 1, "Every set of transfers, in order"),
        preset(
            "tdmsweep",
            Measures(tdm_sweep::run),
            2,
            "A transfer under each setting of executor T",
        )
        .on_ranks(),
        preset("wallclock", Judges(probes::wall_clock), 2, "How far the XCCs' clocks lie apart")
            .on_ranks(),
    ]
};

/// `None` if TransferBench would take the name for a file's.
pub(super) fn find(name: &str) -> Option<Preset> {
    PRESETS.into_iter().find(|preset| preset.name == name)
}

/// What `presets` prints.
pub(super) fn manual() -> String {
    let line = |preset: Preset| format!(" {:<15} - {}\n", preset.name, preset.purpose);
    format!("Available Presets:\n==================\n{}", PRESETS.map(line).concat())
}

impl Preset {
    const fn on_ranks(self) -> Self {
        Self { takes_ranks: true, ..self }
    }

    const fn with(self, defaults: Defaults) -> Self {
        Self { defaults, ..self }
    }

    pub(super) fn execute(&self, bench: &Bench, size: Option<u64>) -> Result<Status> {
        if bench.cluster.ranks() > 1 && !self.takes_ranks {
            return Err(Error::input(format!("the {} preset runs on one rank", self.name)));
        }
        if size == Some(0) && !self.defaults.ignores_variables {
            return Err(Error::input("a size of 0 is for a file or cmdline, not for a preset"));
        }
        match self.body {
            Body::Measures(run) => run(bench, size.unwrap_or(DEFAULT_BYTES)).map(|()| Status::Pass),
            Body::Judges(run) => run(bench, size),
        }
    }
}
