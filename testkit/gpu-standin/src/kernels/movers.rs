//! The kernels that move a payload. They touch just the bytes that the real grid would, so a
//! wrong stride or wave size leaves holes here too.

use std::ops::Range;
use std::slice::from_ref;

use super::pattern::{Pattern, lane_sum};
use super::{Grid, Launch};
use crate::abi::{Move, ON_CHIP_THREADS, ON_CHIP_TILE_BYTES, Results};
use crate::config::Fault;
use crate::failure::{Result, require};
use crate::memory::Span;
use crate::work::{Context, FLIPPED_BIT, Flow, Work, once, reading, writing};

/// What each compute unit moves through its shared memory.
const ON_CHIP_BYTES_PER_SECOND: f64 = 200e9;

pub fn route<const SOURCES: u32, const DESTINATIONS: u32>(launch: &Launch) -> Result<Work> {
    let described = Move { sources: SOURCES, destinations: DESTINATIONS, ..launch.argument(0) };
    let (grid, unroll) = (launch.grid, launch.number("_u")?);
    Ok(once(move |context| {
        let pieces = swept(context, &described, grid, 16, unroll)?;
        Ok(vec![carry(context, &described, grid, &pieces)?])
    }))
}

pub fn table(launch: &Launch) -> Result<Work> {
    let (table, grid): (u64, _) = (launch.argument(0), launch.grid);
    let (word_bytes, unroll) = (launch.number("_w")?, launch.number("_u")?);
    Ok(once(move |context| {
        let each = size_of::<Move>() as u64;
        let table = context.span(table, u64::from(grid.rows) * each)?;
        let run_row = |row: u64| {
            let described: Move = table.get(row * each);
            let blocks = match described.xccs {
                0 => grid.blocks,
                xccs if context.config.deals_blocks_in_turn => grid.blocks / xccs,
                _ => 0,
            };
            let grid = Grid { blocks: blocks.min(described.blocks), ..grid };
            if described.xccs > 0 {
                let count = context.span(
                    described.checksums + std::mem::offset_of!(Results, worked_blocks) as u64,
                    8,
                )?;
                count.update(0, |worked: u64| worked + u64::from(grid.blocks));
            }
            let pieces = swept(context, &described, grid, word_bytes, unroll)?;
            let mut flow = carry(context, &described, grid, &pieces)?;
            if described.clocks != 0 {
                let clocks = context.span(described.clocks, 16)?;
                clocks.update(0, |not_start: u64| not_start.max(!context.ticks));
                flow.end_clock = Some(described.clocks + 8);
            }
            Ok(flow)
        };
        (0..grid.rows.into()).map(run_row).collect()
    }))
}

pub fn bulk_copy(launch: &Launch) -> Result<Work> {
    let described = Move { sources: 1, destinations: 1, passes: 1, ..launch.argument(0) };
    let (tile, stages, grid): (u32, u32, _) = (launch.argument(1), launch.argument(2), launch.grid);
    let fits = (1..=8).contains(&stages) && tile.saturating_mul(stages) <= grid.shared_bytes;
    require!(
        fits && tile > 0 && tile % 16 == 0,
        InvalidValue,
        "the ring does not fit shared memory"
    );
    require!(grid.blocks == described.blocks, InvalidValue, "the move is for another grid");
    let one_tile_each = u64::from(grid.blocks) * u64::from(tile) >= described.end - described.begin;
    require!(stages > 1 || one_tile_each, InvalidValue, "a second tile needs a second stage");
    let payload = described.begin..described.end;
    Ok(once(move |context| Ok(vec![carry(context, &described, grid, from_ref(&payload))?])))
}

pub fn split_copy(launch: &Launch) -> Result<Work> {
    let moves = [0, 1].map(|index| Move { sources: 1, destinations: 1, ..launch.argument(index) });
    let grid = launch.grid;
    let reach = u64::from(grid.blocks) * u64::from(grid.threads / 2) * 16;
    Ok(once(move |context| {
        let copy = |described: &Move| {
            let Move { begin, body_begin, body_end, end, .. } = *described;
            carry(
                context,
                described,
                grid,
                &[begin..body_end.min(body_begin + reach), body_end..end],
            )
        };
        moves.iter().map(copy).collect()
    }))
}

pub fn on_chip<const SOURCES: u32, const DESTINATIONS: u32>(launch: &Launch) -> Result<Work> {
    let described = Move { sources: SOURCES, destinations: DESTINATIONS, ..launch.argument(0) };
    let grid = launch.grid;
    require!(
        grid.threads == ON_CHIP_THREADS,
        InvalidValue,
        "a tile needs {ON_CHIP_THREADS} threads"
    );
    let tiles = described.begin..described.begin + u64::from(grid.blocks) * ON_CHIP_TILE_BYTES;
    Ok(once(move |context| {
        let flow = carry(context, &Move { end: tiles.end, ..described }, grid, from_ref(&tiles))?;
        let most_bytes_per_second =
            f64::from(grid.blocks.min(grid.units)) * ON_CHIP_BYTES_PER_SECOND;
        Ok(vec![Flow { loads: Vec::new(), most_bytes_per_second, ..flow }])
    }))
}

/// The positions that the grid's waves visit, and the edges.
fn swept(
    context: &Context,
    described: &Move,
    grid: Grid,
    word_bytes: u64,
    unroll: u64,
) -> Result<Vec<Range<u64>>> {
    let Move { begin, body_begin, body_end, end, strides, .. } = *described;
    let (threads, wave_size) = (u64::from(grid.threads), context.wave_size);
    require!(
        threads % wave_size == 0,
        InvalidValue,
        "{threads} threads are no whole waves of {wave_size}"
    );
    let ordered = [begin, body_begin, body_end, end].is_sorted();
    require!(ordered && strides.sweep > 0, InvalidValue, "the move is malformed");
    let buffers =
        described.buffers.iter().take((described.sources + described.destinations) as usize);
    let aligned = buffers.into_iter().all(|buffer| (buffer + body_begin) % word_bytes == 0);
    require!(aligned || body_begin == body_end, InvalidValue, "the words are not aligned");
    let mut pieces = vec![begin..body_begin, body_end..end];
    for block in 0..u64::from(grid.blocks) {
        for wave in 0..threads / wave_size {
            let first = body_begin + block * strides.block + wave * strides.wave;
            for position in (first..body_end).step_by(strides.sweep as usize) {
                let starts = (0..unroll).map(|step| position + step * strides.unroll);
                let within = starts.filter(|&start| start < body_end);
                pieces.extend(
                    within.map(|start| start..body_end.min(start + wave_size * word_bytes)),
                );
            }
        }
    }
    Ok(pieces)
}

/// Gives every destination these pieces of the sources' sum, or of the pattern if there are none.
fn carry(context: &Context, described: &Move, grid: Grid, pieces: &[Range<u64>]) -> Result<Flow> {
    let Move { begin, end, sources, destinations, .. } = *described;
    require!(sources + destinations <= 32, InvalidValue, "the move has too many buffers");
    // Sums are of whole lanes, so offsets count from the lane that the payload starts in.
    let (origin, bytes) = (begin / 4 * 4, end - begin);
    let length = end.next_multiple_of(4) - origin;
    let buffers = described.buffers[..(sources + destinations) as usize].iter();
    let spans: Vec<_> =
        buffers.map(|at| context.span(at + origin, length)).collect::<Result<_>>()?;
    let (sources, destinations) = spans.split_at(sources as usize);
    let mut data = match sources {
        [] => Pattern::new(context, &[described.key], false, described.stencil)?.bytes(origin..end),
        _ => sum_of(sources, length),
    };
    let middle = (begin + bytes / 2 - origin) as usize;
    let mut loads: Vec<_> = sources.iter().flat_map(|s| reading(s.place, context.here())).collect();
    if context.suffers(Fault::FlipsBits, &loads, bytes) {
        data[middle] ^= FLIPPED_BIT;
    }
    let part =
        |piece: &Range<u64>| &data[(piece.start - origin) as usize..(piece.end - origin) as usize];
    for destination in destinations {
        let paths = writing(context.here(), destination.place);
        if !context.suffers(Fault::DropsWrites, &paths, bytes) {
            pieces.iter().for_each(|piece| destination.write(piece.start - origin, part(piece)));
        }
        if context.suffers(Fault::FlipsBits, &paths, bytes) {
            destination.update(middle as u64, |byte: u8| byte ^ FLIPPED_BIT);
        }
        loads.extend(paths);
    }
    let passes = described.passes.max(1);
    if destinations.is_empty() {
        let sums = pieces.iter().map(|piece| lane_sum(part(piece), piece.start));
        let sum = sums.fold(0, u32::wrapping_add).wrapping_mul(passes);
        context.span(described.checksums, 4)?.update(0, |slot: u32| slot.wrapping_add(sum));
    }
    let blocks = f64::from(grid.blocks.clamp(1, grid.units));
    let is_temporal = described.stream_loads == 0 && described.stream_stores == 0;
    Ok(Flow::new(bytes.saturating_mul(passes.into()), loads)
        .at_most(context.config.block_gb_per_s.map(|each| blocks * each))
        .at_most(context.config.temporal_gb_per_s.filter(|_| is_temporal)))
}

fn sum_of(sources: &[Span], bytes: u64) -> Vec<u8> {
    let mut sum = vec![0u32; bytes as usize / 4];
    let mut lanes = sum.clone();
    for source in sources {
        source.read_into(0, bytemuck::cast_slice_mut(&mut lanes));
        for (total, lane) in sum.iter_mut().zip(&lanes) {
            *total = total.wrapping_add(*lane);
        }
    }
    bytemuck::cast_slice(&sum).into()
}
