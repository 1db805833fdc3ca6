//! Standing in for the CUDA samples' bandwidthTest.

mod options;

use self::options::{Direction, Mode, Options};
use super::copies::{self, on_gpu};
use super::meter::{self, Meter};
use crate::console::print;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::{self, ExecutorKind, Location, MemoryKind};
use crate::report::Status;
use crate::system::{System, Vendor};

/// Copies that are timed together.
const REPEATS: u32 = 100;
const CLOSING_NOTE: &str = "NOTE: The CUDA Samples are not meant for performance measurements. \
    Results may vary when GPU Boost is enabled.";

pub(super) fn main(arguments: &[String]) -> Result<Status> {
    let Some(options) = Options::parse(arguments)? else {
        return print(options::HELP).map(|()| Status::Skipped);
    };
    print("[CUDA Bandwidth Test] - Starting...\n")?;
    let result = run(&options);
    let verdict = if result == Ok(Status::Pass) { "PASS" } else { "FAIL" };
    print(&format!("Result = {verdict}\n\n{CLOSING_NOTE}\n"))?;
    result
}

fn run(options: &Options) -> Result<Status> {
    let system = copies::discover_gpus()?;
    if options.write_combined && !options.pageable && system.gpus[0].vendor == Vendor::Amd {
        super::warn("--wc has no effect: AMD's runtime has no write-combined memory");
    }
    let count = system.gpus.len() as u32;
    let gpus: Vec<_> = match options.device {
        None => (0..count).collect(),
        Some(gpu) if gpu < count => vec![gpu],
        Some(gpu) => {
            return Err(Error::input(format!("--device={gpu}: the last GPU is {}", count - 1)));
        }
    };
    let tests_of = |&direction: &Direction| -> Vec<_> {
        let each = gpus.iter().flat_map(|&gpu| options.sizes.iter().map(move |&size| (gpu, size)));
        each.map(|(gpu, bytes)| test(options, &system, direction, gpu, bytes)).collect()
    };
    let tests: Vec<_> = options.directions.iter().map(tests_of).collect();
    let settings = Settings { length: Length::Iterations(1), warmups: 1, ..Settings::default() };
    let mut meter = Meter::new(&system, settings, tests.iter().flatten())?;
    print(&preamble(options, &system, &gpus))?;

    for (&direction, tests) in options.directions.iter().zip(&tests) {
        // The sum over the GPUs, unless one of them has no rate.
        let mut totals = vec![Some(0.0); options.sizes.len()];
        for (test, size) in tests.iter().zip((0..totals.len()).cycle()) {
            let rate = meter.measure(test)?.and_then(|result| {
                let copy = &result.transfers[0];
                if direction == Direction::Local { copy.traffic_gb_per_s } else { copy.gb_per_s }
            });
            totals[size] = totals[size].zip(rate).map(|(total, rate)| total + rate);
            if options.mode == Mode::Shmoo {
                print(".")?;
            }
        }
        let rows = options.sizes.iter().zip(totals).filter_map(|(&size, rate)| Some((size, rate?)));
        let layout = if options.csv { csv } else { table };
        let end_of_dots = if options.mode == Mode::Shmoo { "\n" } else { "" };
        let results = layout(options, direction, gpus.len(), &rows.collect::<Vec<_>>());
        print(&format!("{end_of_dots}{results}"))?;
    }
    Ok(meter.status)
}

fn test(
    options: &Options,
    system: &System,
    direction: Direction,
    gpu: u32,
    bytes: u64,
) -> plan::Test {
    let kind = match (options.pageable, options.write_combined) {
        (true, _) => MemoryKind::Pageable,
        (false, true) if system.gpus[0].vendor != Vendor::Amd => MemoryKind::WriteCombined,
        (false, _) => MemoryKind::Pinned,
    };
    let (host, device) = (Location::new(kind, copies::home_node(system, gpu)), on_gpu(gpu));
    let ends = match direction {
        Direction::ToDevice => (host, device),
        Direction::ToHost => (device, host),
        Direction::Local => (device, device),
    };
    let copy = copies::copy(ends, (ExecutorKind::Dma, gpu), bytes, REPEATS);
    meter::test(&format!("{bytes} bytes"), vec![copy])
}

fn preamble(options: &Options, system: &System, gpus: &[u32]) -> String {
    let mut text = String::new();
    if options.device.is_none() {
        text += "\n!!!!!Cumulative Bandwidth to be computed from all the devices !!!!!!\n\n";
    }
    text += "Running on...\n\n";
    let device = |&gpu: &u32| format!(" Device {gpu}: {}\n", system.gpus[gpu as usize].name);
    text.extend(gpus.iter().map(device));
    text + &format!(" {:?} Mode\n\n", options.mode)
}

fn table(options: &Options, direction: Direction, gpus: usize, rows: &[(u64, f64)]) -> String {
    let way = ["Host to Device", "Device to Host", "Device to Device"][direction as usize];
    let memory = if options.pageable { "PAGEABLE" } else { "PINNED" };
    let mut text = format!(" {way} Bandwidth, {gpus} Device(s)\n {memory} Memory Transfers\n");
    if options.write_combined {
        text += " Write-Combined Memory Writes are Enabled";
    }
    text += "   Transfer Size (Bytes)\tBandwidth(GB/s)\n";
    for &(bytes, rate) in rows {
        let tabs = "\t".repeat(if bytes < 10_000 { 4 } else { 3 });
        text += &format!("   {bytes}{tabs}{rate:.1}\n");
    }
    text + "\n"
}

fn csv(options: &Options, direction: Direction, gpus: usize, rows: &[(u64, f64)]) -> String {
    let way = ["H2D", "D2H", "D2D"][direction as usize];
    let memory = match (options.pageable, options.write_combined) {
        _ if direction == Direction::Local => "",
        (true, _) => "-Paged",
        (false, true) => "-Pinned-WriteCombined",
        (false, false) => "-Pinned",
    };
    let line = |&(bytes, rate): &(u64, f64)| {
        format!(
            "bandwidthTest-{way}{memory}, Bandwidth = {rate:.1} GB/s, Time = {:.5} s, \
             Size = {bytes} bytes, NumDevsUsed = {gpus}\n",
            bytes as f64 / (rate * 1e9)
        )
    };
    rows.iter().map(line).collect()
}
