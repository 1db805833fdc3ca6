//! `kernels/operands.cuh`, for data that is moved, sums of integers, and sums of `f32`.

use super::Launch;
use crate::abi::{OPERANDS_BY_ROW, OPERANDS_REDUCED, Operands, Verdict};
use crate::failure::{Result, require};
use crate::work::{Work, once};

const WRAPPING_SUM: u32 = 0;
const EXACT_SUM: u32 = 1;
const F32: u32 = 3;

fn element(of: &Operands, rank: u32, index: u64, width: u32) -> u64 {
    let per_draw = u64::from(4 / width.min(4));
    let state = ((index / per_draw) as u32).wrapping_mul(0x9E37_79B1).wrapping_add(of.key[0]);
    let a = (state ^ state >> 16).wrapping_mul(0x7FEB_352D);
    let a = a ^ a >> 15;
    let b = (a ^ of.key[1]).wrapping_mul(0x846C_A68B);
    let [a, b] =
        [a, b ^ b >> 16].map(|one| one.rotate_right((index % per_draw) as u32 * width * 8));
    let [a, b, ranks, window] = [a, b, of.ranks, of.window].map(u64::from);
    let given = |rank: u64| match (of.rule, (rank + ranks - ((b * ranks) >> 32)) % ranks) {
        (WRAPPING_SUM, _) => (b << 32 | a).wrapping_add((a << 32 | b | 1).wrapping_mul(rank)),
        (_, place) if place < window => {
            (a & u64::from(of.masks[0])) + 1 + (b & u64::from(of.masks[1])) * place
        }
        _ => 0,
    };
    let givers = if rank == OPERANDS_REDUCED { 0..ranks } else { rank.into()..u64::from(rank) + 1 };
    let number = givers.map(given).fold(0, u64::wrapping_add);
    if of.encoding == F32 { (number as f32).to_bits().into() } else { number }
}

/// The address, the bytes that belong there, and the width of an element.
fn expected(launch: &Launch) -> Result<(u64, Vec<u8>, usize)> {
    let (of, width): (Operands, _) = (launch.argument(0), launch.number("_w")? as usize);
    let is_known = of.rule == WRAPPING_SUM || (of.rule, of.encoding) == (EXACT_SUM, F32);
    require!(is_known, InvalidValue, "the stand-in has no such operands");
    let row = |row| {
        let rank = if of.rank == OPERANDS_BY_ROW { row } else { of.rank };
        (of.first..of.first + of.count)
            .map(move |index| element(&of, rank, index, width as u32) ^ of.poison)
    };
    let bytes = (0..launch.grid.rows)
        .flat_map(row)
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(width));
    Ok((of.address, bytes.collect(), width))
}

pub fn fill(launch: &Launch) -> Result<Work> {
    let (address, bytes, _) = expected(launch)?;
    Ok(once(move |context| {
        // The last unit is written whole.
        context.span(address, bytes.len().next_multiple_of(16) as u64)?.write(0, &bytes);
        Ok(Vec::new())
    }))
}

pub fn check(launch: &Launch) -> Result<Work> {
    let ((address, bytes, width), verdict) = (expected(launch)?, launch.argument(1));
    Ok(once(move |context| {
        let mut found = vec![0; bytes.len()];
        context.span(address, bytes.len() as u64)?.read_into(0, &mut found);
        context.span(verdict, size_of::<Verdict>() as u64)?.update(0, |mut verdict: Verdict| {
            let pairs = (0u64..).zip(found.chunks(width).zip(bytes.chunks(width)));
            for (index, _) in pairs.filter(|(_, (found, wanted))| found != wanted) {
                (verdict.not_first, verdict.last) = (verdict.not_first.max(!index), index);
                verdict.wrong_bytes += width as u64;
            }
            verdict
        });
        Ok(Vec::new())
    }))
}
