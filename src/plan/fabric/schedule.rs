//! The rounds in which every endpoint of a rail meets a few others.

/// They cover every pair of up to six endpoints.
const MAX_ROUNDS: usize = 5;

/// Rounds of a round-robin tournament among `count` endpoints, in which none meets another twice.
///
/// In the first, neighbours meet. They are likely under one switch, which tells a bad uplink from
/// bad hosts. The partners of the other rounds are random.
pub(crate) fn screening(count: usize, seed: u64) -> Vec<Vec<[usize; 2]>> {
    let mut random = fastrand::Rng::with_seed(seed);
    // One seat stays, and the others turn. With an odd count, whoever faces the empty one rests.
    let turning = count.next_multiple_of(2).max(2) - 1;
    let facing = |turn: usize, step: usize| match step {
        0 => [turn, turning],
        _ => [(turn + step) % turning, (turn + turning - step) % turning],
    };
    let mut neighbours = Vec::from_iter(0..=turning / 2);
    random.shuffle(&mut neighbours);
    let mut seated = vec![0; turning + 1];
    for (step, pair) in neighbours.into_iter().enumerate() {
        let [left, right] = facing(0, step);
        (seated[left], seated[right]) = (2 * pair, 2 * pair + 1);
    }
    let mut turns = Vec::from_iter(0..turning);
    random.shuffle(&mut turns[1..]);
    let round = |turn| {
        let pairs = (0..=turning / 2).map(|step| facing(turn, step).map(|seat| seated[seat]));
        pairs.filter(|pair| pair.iter().all(|&end| end < count)).collect()
    };
    turns.into_iter().take(MAX_ROUNDS).map(round).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn nobody_meets_twice_or_is_in_two_places() {
        for count in 2..40 {
            let rounds = screening(count, count as u64);
            let pairs: HashSet<_> =
                rounds.iter().flatten().map(|&[a, b]| (a.min(b), a.max(b))).collect();
            assert_eq!(pairs.len(), (count * (count - 1) / 2).min(MAX_ROUNDS * (count / 2)));
            assert!(rounds[0].iter().all(|[a, b]| a / 2 == b / 2));
            for round in rounds {
                assert_eq!(HashSet::<_>::from_iter(round.as_flattened()).len(), count / 2 * 2);
            }
        }
    }
}
