//! Which ranks meet at the same time.

/// Senders and receivers that are at work at the same time.
pub(super) type Round = Vec<(usize, usize)>;

/// A tournament, with each match played in both directions, and then every rank with itself.
pub(super) fn rank_rounds(ranks: usize) -> Vec<Round> {
    // An odd number of ranks stand in a circle. A last one, if any, meets whoever is left over.
    let (circle, mut rounds) = ((ranks - 1) | 1, Vec::new());
    for round in 0..circle {
        let opponent = |one| match (round + circle - one) % circle {
            same if same == one => circle,
            other => other,
        };
        let matches = (0..circle).map(|one| (one, opponent(one)));
        let matches: Round = matches.filter(|&(one, other)| one < other && other < ranks).collect();
        let returns = matches.iter().map(|&(one, other)| (other, one)).collect();
        rounds.extend([matches, returns]);
    }
    rounds.push((0..ranks).map(|rank| (rank, rank)).collect());
    rounds.retain(|round| !round.is_empty());
    rounds
}
