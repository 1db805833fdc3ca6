//! Why a size could not be finished, from what both ends of its path saw.

use serde::{Deserialize, Serialize};

use super::Tally;
use crate::plan::pipe::Mode;
use crate::units::format_size;

/// What one packet can carry: from RDMA's smallest MTU to a jumbo frame.
const SMALLEST_MTU_BYTES: u64 = 256;
const LARGEST_MTU_BYTES: u64 = 9216;

/// Why a rank could not go on with its path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Ending {
    Stalled,
    Unanswered(String),
    OutOfStep,
    Broken(String),
}

/// `None` if every path carried its messages of `bytes`. `passed_bytes` is the largest size that
/// the transport has carried before.
pub(super) fn reason(
    tallies: &[Tally],
    mode: Mode,
    bytes: u64,
    passed_bytes: Option<u64>,
) -> Option<String> {
    let endings =
        tallies.iter().enumerate().filter_map(|(rank, tally)| Some((rank, tally.ending.as_ref()?)));
    // A broken connection may be only the partner hanging up over something worse.
    let (rank, ending) = endings.min_by_key(|(_, ending)| matches!(ending, Ending::Broken(_)))?;
    let (partner, size) = (tallies.len() - 1 - rank, format_size(bytes));
    let why = match ending {
        Ending::Stalled | Ending::Unanswered(_) => {
            let ends = [rank.min(partner), rank.max(partner)].map(|rank| &tallies[rank]);
            let mut why = format!("the path stalled at {size}: {}", stall_evidence(ends));
            if suggests_mtu(ends, mode, bytes, passed_bytes) {
                let small = passed_bytes.map_or("short signals".into(), |passed| {
                    format!("messages of up to {}", format_size(passed))
                });
                why += &format!(
                    "; {small} pass and these never do, so a hop probably has a smaller MTU than \
                     the two ends"
                );
            }
            why
        }
        Ending::OutOfStep => format!("the two ends fell out of step at {size}"),
        Ending::Broken(why) => format!("at {size}, {why}"),
    };
    Some(format!("between ranks {rank} and {partner}, {why}"))
}

/// What a kernel or a NIC said, if one did.
fn stall_evidence(ends: [&Tally; 2]) -> &str {
    match ends.map(|end| end.ending.as_ref()) {
        [Some(Ending::Unanswered(why)), _] | [_, Some(Ending::Unanswered(why))] => why,
        // A stalled rank does not hang up, so the failure is the other's own.
        [Some(Ending::Broken(why)), _] | [_, Some(Ending::Broken(why))] => why,
        _ => "nothing moved within --timeout",
    }
}

/// Whether signals cross the path, while in some direction no message over one packet ever has.
fn suggests_mtu(ends: [&Tally; 2], mode: Mode, bytes: u64, passed_bytes: Option<u64>) -> bool {
    let [leader, follower] = ends;
    let [forth, back] = mode.senders();
    let none_came = (forth && follower.received == 0) || (back && leader.received == 0);
    leader.was_answered
        && none_came
        && bytes > SMALLEST_MTU_BYTES
        && passed_bytes.is_none_or(|passed| passed <= LARGEST_MTU_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stalled(received: [u64; 2], was_answered: bool) -> [Tally; 2] {
        let ending = Some(Ending::Stalled);
        let stalled = Tally { was_answered, ending, ..Tally::default() };
        received.map(|received| Tally { received, ..stalled.clone() })
    }

    #[test]
    fn the_mtu_is_blamed_only_where_no_larger_message_has_passed() {
        for (received, was_answered, mode, bytes, passed, is_blamed) in [
            ([0, 0], true, Mode::Pingpong, 1536, Some(1027), true),
            ([0, 1], true, Mode::Pingpong, 1536, Some(1027), true),
            ([0, 0], true, Mode::Stream, 1 << 20, None, true),
            ([0, 1], true, Mode::Stream, 1536, Some(1027), false),
            ([4, 5], true, Mode::Pingpong, 1536, Some(1027), false),
            ([0, 0], false, Mode::Pingpong, 1536, Some(1027), false),
            ([0, 0], true, Mode::Pingpong, 64, Some(48), false),
            ([0, 0], true, Mode::Pingpong, 64 << 10, Some(48 << 10), false),
        ] {
            let text = reason(&stalled(received, was_answered), mode, bytes, passed).unwrap();
            assert!(text.contains(&format!("stalled at {}", format_size(bytes))), "{text}");
            assert_eq!(text.contains("MTU"), is_blamed, "{received:?} {mode:?}: {text}");
        }
    }

    #[test]
    fn a_sender_that_stops_retrying_has_stalled_too() {
        let unanswered = Ending::Unanswered("retries ran out".into());
        for partner in [Ending::Stalled, Ending::Broken("closed".into()), unanswered.clone()] {
            let mut tallies = stalled([0, 0], true);
            (tallies[0].ending, tallies[1].ending) = (Some(partner), Some(unanswered.clone()));
            let text = reason(&tallies, Mode::Pingpong, 2048, Some(1024)).unwrap();
            assert!(text.contains("at 2 KiB: retries ran out") && text.contains("MTU"), "{text}");
        }
    }
}
