//! The plan of `busmark peak`: every operation on every memory, across sizes.

use super::presets::devices::all_of;
use super::{
    CacheHint, ExecutorId, ExecutorKind, Location, MemoryKind, Test, Transfer, Tuning, amd_shapes,
};
use crate::report::Place;
use crate::report::peak::{
    AMD_SHAPES, DRIVER_COPY, LINK_DIRECTIONS, NON_TEMPORAL, PAGEABLE_ROW, PINNED_ROW, link_table,
    memory_table,
};
use crate::system::{Gpu, NumaNode, System, Vendor};
use crate::units::{SizeRange, format_size};

/// Each operation's name, sources and destinations.
pub(crate) const OPERATIONS: [(&str, usize, usize); 4] =
    [("read", 1, 0), ("write", 0, 1), ("copy", 1, 1), ("add", 2, 1)];

/// An iteration repeats a small buffer until it has moved about this much.
const GPU_BYTES_PER_ITERATION: u64 = 1 << 30;
const CPU_BYTES_PER_THREAD_AND_ITERATION: u64 = 32 << 20;
/// The host link is as fast at this size as at any larger one.
const LINK_BYTES: u64 = 128 << 20;
const BATCHED_BYTES: u64 = 64 << 10;

/// Which tests to plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    /// Only this memory, and then no host link.
    pub memory: Option<Location>,
    /// Whether to work down from the size given to the caches, rather than take it as it is.
    pub ladder: bool,
    /// Whether the payload is the user's own, which the driver cannot fill memory with.
    pub has_own_pattern: bool,
}

fn on_chip_table(gpu: u32) -> String {
    format!("G{gpu} on chip")
}

pub(crate) fn tests(system: &System, sizes: SizeRange, scope: Scope) -> Vec<Test> {
    let all = [MemoryKind::Device, MemoryKind::Pinned].map(|kind| all_of(system, kind)).concat();
    let mut tests = Vec::new();
    for memory in scope.memory.map_or(all, |memory| vec![memory]) {
        if !memory.kind.is_on_gpu() {
            tests.extend(host_memory(system, memory, sizes, scope.ladder));
            continue;
        }
        // A GPU that does not exist is planned all the same, for the checks to name.
        let gpu = system.gpus.get(memory.index as usize).cloned().unwrap_or_default();
        tests.extend(gpu_memory(&gpu, memory, sizes, scope));
        if gpu.vendor == Vendor::Amd && gpu.runs_kernels {
            tests.extend(in_other_shapes(&gpu, memory, sizes.last, scope));
        }
        if scope.ladder && gpu.runs_kernels {
            tests.extend(on_chip(&gpu, memory));
        }
        if scope.memory.is_none() {
            tests.extend(host_link(&gpu, memory, sizes.last.min(LINK_BYTES)));
        }
    }
    tests
}

fn placed(table: &str, row: &str, column: &str, transfers: Vec<Transfer>) -> Test {
    let (name, place) = (format!("{table}, {row}, {column}"), Some(Place::new(table, row, column)));
    Test { name, place, transfers, ..Test::default() }
}

/// Ascending, in steps of four down to `least` for a ladder.
fn steps(sizes: SizeRange, ladder: bool, least: u64) -> Vec<u64> {
    if !ladder {
        return sizes.doublings();
    }
    let smaller = |bytes: &u64| Some(bytes / 4).filter(|&bytes| bytes >= least);
    let mut steps: Vec<_> = std::iter::successors(Some(sizes.last), smaller).collect();
    steps.reverse();
    steps
}

fn operation(
    memory: Location,
    mover: ExecutorId,
    shape: (usize, usize),
    bytes: u64,
    tuning: Tuning,
) -> Transfer {
    Transfer {
        tuning,
        ..Transfer::new(&vec![memory; shape.0], mover, &vec![memory; shape.1], bytes)
    }
}

fn passes(total: u64, bytes: u64, most: u64) -> Option<u32> {
    Some((total / bytes).clamp(1, most) as u32)
}

fn gpu_memory(gpu: &Gpu, memory: Location, sizes: SizeRange, scope: Scope) -> Vec<Test> {
    let mut tests = Vec::new();
    for bytes in steps(sizes, scope.ladder, 4 << 20) {
        let kernels =
            OPERATIONS.map(|(name, sources, to)| (name, ExecutorKind::Kernel, (sources, to)));
        let driver =
            [(DRIVER_COPY, ExecutorKind::Dma, (1, 1)), ("driver fill", ExecutorKind::Dma, (0, 1))];
        for (name, kind, shape) in kernels.into_iter().filter(|_| gpu.runs_kernels).chain(driver) {
            // The driver fills with one repeated word.
            if kind == ExecutorKind::Dma
                && shape.0 == 0
                && (bytes % 4 != 0 || scope.has_own_pattern)
            {
                continue;
            }
            let in_l2 = bytes.saturating_mul((shape.0 + shape.1) as u64) <= gpu.l2_bytes;
            let most = if kind == ExecutorKind::Kernel { 1024 } else { 32 };
            let tuning = Tuning {
                sub_iterations: passes(GPU_BYTES_PER_ITERATION, bytes, most).filter(|_| in_l2),
                // All the L1 caches together are as large as L2, and would hide it.
                cache_hint: (in_l2 && kind == ExecutorKind::Kernel).then_some(CacheHint::Loads),
                ..Tuning::default()
            };
            let transfer =
                operation(memory, ExecutorId::new(kind, memory.index), shape, bytes, tuning);
            let transfers = vec![transfer.with_any_engine()];
            tests.push(placed(&memory_table(memory), &format_size(bytes), name, transfers));
        }
    }
    tests
}

/// The largest size again, in the shapes that may be faster on AMD.
fn in_other_shapes(gpu: &Gpu, memory: Location, bytes: u64, scope: Scope) -> Vec<Test> {
    let mover = ExecutorId::new(ExecutorKind::Kernel, memory.index);
    let test = |(row, (name, sources, destinations))| {
        let usual = operation(memory, mover, (sources, destinations), bytes, Tuning::default());
        let transfer = match row {
            NON_TEMPORAL => amd_shapes::non_temporal(&usual),
            // The user's pattern is written without unrolling.
            _ if sources == 0 && scope.has_own_pattern => return None,
            _ => amd_shapes::as_transferbench(&usual, gpu),
        };
        Some(placed(&memory_table(memory), &(format_size(bytes) + row), name, vec![transfer]))
    };
    let all = itertools::iproduct!([NON_TEMPORAL, AMD_SHAPES], OPERATIONS);
    all.filter(|_| bytes > gpu.l2_bytes).filter_map(test).collect()
}

fn on_chip(gpu: &Gpu, memory: Location) -> Vec<Test> {
    let (mover, units) =
        (ExecutorId::new(ExecutorKind::Kernel, memory.index), u64::from(gpu.compute_units));
    let test = |row, (name, sources, to), bytes_per_unit: u64, tuning, workers| {
        let tuning = Tuning { sub_iterations: Some(2047), ..tuning };
        let transfer = operation(memory, mover, (sources, to), bytes_per_unit * units, tuning);
        placed(&on_chip_table(memory.index), row, name, vec![Transfer { workers, ..transfer }])
    };
    let [read, write, ..] = OPERATIONS;
    let in_tiles = || Tuning { on_chip: true, ..Tuning::default() };
    // One block on each unit then covers its share in one step, with the least looping.
    let in_one_step = Tuning { block_size: Some(512), unroll: Some(4), ..Tuning::default() };
    vec![
        test("shared memory", read, 64 << 10, in_tiles(), None),
        test("shared memory", write, 64 << 10, in_tiles(), None),
        test("L1 cache", read, 32 << 10, in_one_step, Some(gpu.compute_units)),
    ]
}

fn host_link(gpu: &Gpu, memory: Location, bytes: u64) -> Vec<Test> {
    let [dma, kernel] =
        [ExecutorKind::Dma, ExecutorKind::Kernel].map(|kind| ExecutorId::new(kind, memory.index));
    let pinned = Location::new(MemoryKind::NearestPinned, memory.index);
    let pageable = Location::new(MemoryKind::Pageable, gpu.numa_node.unwrap_or(0));
    let mut tests = Vec::new();
    let mut row = |name: &str, host, mover, chunk_bytes: Option<u64>, beside: Option<&Transfer>| {
        let bytes = chunk_bytes.map_or(bytes, |chunk| bytes.min(chunk * 256));
        for (column, ends) in LINK_DIRECTIONS.into_iter().zip([[host, memory], [memory, host]]) {
            let tuning = Tuning { chunk_bytes, ..Tuning::default() };
            let copy = Transfer { tuning, ..Transfer::new(&ends[..1], mover, &ends[1..], bytes) };
            let transfers = [copy].into_iter().chain(beside.cloned()).collect();
            tests.push(placed(&link_table(memory.index), name, column, transfers));
        }
    };
    row(PINNED_ROW, pinned, dma, None, None);
    if gpu.runs_kernels {
        row("pinned, kernel", pinned, kernel, None, None);
        // Memory is at most some 100 times faster than the link, so this outlasts the copy.
        let tuning = Tuning { sub_iterations: Some(128), ..Tuning::default() };
        let load = operation(memory, kernel, (1, 1), bytes, tuning);
        row("pinned, beside a busy kernel", pinned, dma, None, Some(&load));
    }
    for chunk in [1 << 20, 64 << 10, 4 << 10].into_iter().filter(|&chunk| chunk < bytes) {
        row(
            &format!("pinned, in copies of {}", format_size(chunk)),
            pinned,
            dma,
            Some(chunk),
            None,
        );
    }
    if gpu.batched_copy && BATCHED_BYTES < bytes {
        let (name, batch) = (
            format!("pinned, in a batch of {} each", format_size(BATCHED_BYTES)),
            ExecutorId::new(ExecutorKind::Batch, memory.index),
        );
        row(&name, pinned, batch, Some(BATCHED_BYTES), None);
    }
    row(PAGEABLE_ROW, pageable, dma, None, None);
    tests
}

fn host_memory(system: &System, memory: Location, mut sizes: SizeRange, ladder: bool) -> Vec<Test> {
    // A node without CPUs, such as a memory expander, is measured from one that has some.
    let own = (memory.index, system.numa_nodes.get(memory.index as usize));
    let others = (0..).zip(system.numa_nodes.iter().map(Some));
    let usable = |(index, node): (u32, Option<_>)| {
        Some((index, node?)).filter(|(_, n): &(_, &NumaNode)| n.cores > 0)
    };
    let Some((index, node)) = [own].into_iter().chain(others).find_map(usable) else {
        return Vec::new();
    };
    let (mover, cores) = (ExecutorId::new(ExecutorKind::Cpu, index), u64::from(node.cores));
    if ladder {
        // Far enough past the caches, a larger size only takes longer.
        let caches =
            system.cache_capacities(node, node.cores).last().map_or(0, |(_, bytes)| *bytes);
        while sizes.last / 4 >= (8 * caches).max(256 << 20) {
            sizes.last /= 4;
        }
    }
    let mut tests = Vec::new();
    for bytes in steps(sizes, ladder, cores * (4 << 10)) {
        let own_loops = OPERATIONS.map(|(name, sources, to)| (name, (sources, to), false));
        for (name, shape, libc) in own_loops.into_iter().chain([("memcpy", (1, 1), true)]) {
            let sub_iterations = passes(cores * CPU_BYTES_PER_THREAD_AND_ITERATION, bytes, 1 << 16);
            let tuning = Tuning { sub_iterations, libc, ..Tuning::default() };
            let transfer = Transfer {
                workers: Some(node.cores),
                ..operation(memory, mover, shape, bytes, tuning)
            };
            tests.push(placed(&memory_table(memory), &format_size(bytes), name, vec![transfer]));
        }
    }
    tests
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::tests::h100;

    #[test]
    fn an_own_pattern_leaves_out_only_the_drivers_fill() {
        let names = |has_own_pattern| {
            let scope = Scope { memory: None, ladder: false, has_own_pattern };
            let all = tests(&h100(), SizeRange { first: 4096, last: 4096 }, scope);
            all.into_iter().map(|test| test.name).collect::<Vec<_>>()
        };
        let (mut left_out, kept) = (names(false), names(true));
        left_out.retain(|name| !kept.contains(name));
        assert_eq!(left_out, ["G0 memory, 4 KiB, driver fill"]);
    }
}
