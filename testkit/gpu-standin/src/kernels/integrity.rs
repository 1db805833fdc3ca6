//! `kernels/integrity.cuh`. Neither kernel is ever timed, so they take no time.

use super::Launch;
use super::pattern::{Pattern, lane_sum};
use crate::abi::{Image, Verdict};
use crate::failure::{Result, require};
use crate::memory::Span;
use crate::work::{Context, Work, once};

/// The extent's memory, what it should hold, and the checksum of the payload within it.
fn expected(context: &Context, image: &Image) -> Result<(Span, Vec<u8>, u32)> {
    let [begin, end] = image.extent;
    require!(begin <= end && image.key_count <= 16, InvalidValue, "the image is malformed");
    let span = context.span(image.origin + begin, end - begin)?;
    let keys = &image.keys[..image.key_count as usize];
    let mut bytes =
        Pattern::new(context, keys, image.uniform != 0, image.stencil)?.bytes(begin..end);
    let [first, last] = image.payload.map(|position| (position.clamp(begin, end) - begin) as usize);
    let (before, rest) = bytes.split_at_mut(first);
    let (payload, after) = rest.split_at_mut(last.saturating_sub(first));
    for poisoned in [before, after] {
        for byte in poisoned {
            *byte = !*byte;
        }
    }
    let checksum = lane_sum(payload, begin + first as u64);
    Ok((span, bytes, checksum))
}

pub fn fill(launch: &Launch) -> Result<Work> {
    let image: Image = launch.argument(0);
    Ok(once(move |context| {
        let (span, bytes, _) = expected(context, &image)?;
        span.write(0, &bytes);
        Ok(Vec::new())
    }))
}

pub fn check(launch: &Launch) -> Result<Work> {
    let (image, verdict): (Image, u64) = (launch.argument(0), launch.argument(1));
    Ok(once(move |context| {
        let (span, bytes, checksum) = expected(context, &image)?;
        let mut found = vec![0; bytes.len()];
        span.read_into(0, &mut found);
        context.span(verdict, size_of::<Verdict>() as u64)?.update(0, |mut verdict: Verdict| {
            verdict.checksum = verdict.checksum.wrapping_add(checksum);
            if found != bytes {
                let pairs = (image.extent[0]..).zip(found.iter().zip(&bytes));
                for (position, _) in pairs.filter(|(_, (found, wanted))| found != wanted) {
                    verdict.not_first = verdict.not_first.max(!position);
                    verdict.last = verdict.last.max(position);
                    verdict.wrong_bytes += 1;
                }
            }
            verdict
        });
        Ok(Vec::new())
    }))
}
