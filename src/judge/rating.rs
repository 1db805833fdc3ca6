//! A user's own kernel, against the rates measured for its mix of reads and writes.

use crate::report::Rating;

/// `measured` holds the share of writes in each operation's traffic, with that traffic.
pub(crate) fn attainable(rating: &Rating, mut measured: Vec<(f64, f64)>) -> Option<f64> {
    let written = rating.written_bytes as f64;
    let share = written / (written + rating.read_bytes as f64);
    measured.sort_by(|a, b| a.0.total_cmp(&b.0));
    let &[(low, at_low), (high, at_high)] = measured.windows(2).find(|pair| share <= pair[1].0)?
    else {
        return None;
    };
    (share >= low).then(|| at_low + (at_high - at_low) * (share - low) / (high - low))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_attainable_rate_lies_between_the_nearest_mixes() {
        let measured = vec![(1.0, 3200.0), (0.0, 3100.0), (0.5, 3000.0)];
        let rate = |read_bytes, written_bytes| {
            attainable(&Rating { read_bytes, written_bytes, ..Rating::default() }, measured.clone())
        };
        assert_eq!([rate(8, 0), rate(4, 4), rate(2, 6)], [3100.0, 3000.0, 3100.0].map(Some));
    }
}
