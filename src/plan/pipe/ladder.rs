//! NetPIPE's sizes.

use std::collections::BTreeSet;

use crate::units::SizeRange;

const SMALLEST_PERTURBED: u64 = 16;

/// The range's start, then the powers of two and the sizes midway between them, each with a
/// neighbour `perturb` bytes to either side.
pub(super) fn sizes(range: SizeRange, perturb: u64) -> Vec<u64> {
    let rungs = (0..63).flat_map(|power| [1u64 << power, 3 << power]);
    let rungs = rungs.filter(|rung| (range.first..=range.last).contains(rung)).chain([range.first]);
    let sizes = rungs.flat_map(|rung| {
        let step = if rung >= SMALLEST_PERTURBED && rung > perturb { perturb } else { 0 };
        [rung - step, rung, rung.saturating_add(step)]
    });
    sizes.collect::<BTreeSet<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ladder(range: &str, perturb: u64) -> Vec<u64> {
        sizes(range.parse().unwrap(), perturb)
    }

    #[test]
    fn it_is_netpipe_s() {
        let all = ladder("1..10000000", 3);
        assert_eq!(all[..13], [1, 2, 3, 4, 6, 8, 12, 13, 16, 19, 21, 24, 27]);
        assert_eq!((all.len(), all[123]), (124, 8_388_611));
        assert_eq!(ladder("1..8M", 3), all);
        assert_eq!(ladder("1..8M", 0).len(), 46);
        assert_eq!(ladder("393216", 3), [393_213, 393_216, 393_219]);
    }

    #[test]
    fn a_start_off_the_ladder_is_kept_and_no_size_is_zero() {
        assert_eq!(ladder("1000..2000", 0), [1000, 1024, 1536]);
        assert_eq!(ladder("16..32", 24), [8, 16, 24, 32, 56]);
    }
}
