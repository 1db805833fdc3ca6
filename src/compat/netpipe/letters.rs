//! What is particular to NetPIPE 3: its one-letter options, and its receiver and transmitter.

use std::net::Ipv6Addr;
use std::time::Duration;

use super::Module;
use super::options::{Options, Release};
use crate::ranks::{RankOptions, tcp};

const SWITCHES: &str = "aABfgiIrsSXz2";
const WITH_NUMBER: &str = "blmnOpPu";
const WITH_WORD: &str = "cDt";
/// A person may be starting the transmitter in another window.
const LISTEN_TIME: Duration = Duration::from_secs(600);

/// The arguments with `-aS` and `-l8` taken apart, and whether one is NetPIPE 3's alone.
pub(super) fn separate(arguments: &[String]) -> (Vec<String>, bool) {
    let (mut words, mut has_letter) = (Vec::new(), false);
    for (index, argument) in arguments.iter().enumerate() {
        let letters = argument.strip_prefix('-').unwrap_or_default();
        let (first, rest) = letters.split_at_checked(1).unwrap_or_default();
        let is_among = |known: &str| !first.is_empty() && known.contains(first);
        let has_value = arguments.get(index + 1).is_some_and(|next| !next.starts_with('-'));
        if is_among(SWITCHES) && rest.chars().all(|letter| SWITCHES.contains(letter)) {
            words.extend(letters.chars().map(|letter| format!("-{letter}")));
        } else if is_among(WITH_NUMBER) && rest.starts_with(|first: char| first.is_ascii_digit()) {
            words.extend([format!("-{first}"), rest.into()]);
        } else {
            words.push(argument.clone());
            if !rest.is_empty()
                || !(is_among(WITH_NUMBER) || is_among(WITH_WORD) || first == "h" && has_value)
            {
                continue;
            }
        }
        has_letter = true;
    }
    (words, has_letter)
}

/// Without a launcher, NetPIPE 3 is the transmitter if it has `-h`, and otherwise the receiver.
pub(super) fn joining(options: &Options, module: Module) -> RankOptions {
    let (mut joining, port) = (RankOptions::default(), options.port);
    if let Some(host) = &options.receiver {
        let is_ipv6 = host.parse::<Ipv6Addr>().is_ok();
        joining.connect =
            Some(if is_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") });
    } else if options.release == Release::Three && module != Module::Mpi && !joining.is_launched() {
        let is_open = !tcp::own_token().is_empty();
        if !is_open {
            crate::compat::tell(
                "note",
                "a transmitter on another host needs the same BUSMARK_TOKEN on both; without one, only this host is heard",
            );
        }
        joining.listen = Some(format!("{}:{port}", if is_open { "0.0.0.0" } else { "127.0.0.1" }));
        joining.listen_time = Some(LISTEN_TIME);
    }
    joining
}

#[cfg(test)]
mod tests {
    #[test]
    fn letters_are_told_from_words_with_one_dash() {
        for (given, words, has_letter) in [
            ("-aS -l8 -O1,2 -u 64", "-a -S -l 8 -O 1,2 -u 64", true),
            ("-h node1", "-h node1", true),
            ("-h", "-h", false),
            (
                "-start 8 -bidir -sync -pert 0 -o x --integrity -",
                "-start 8 -bidir -sync -pert 0 -o x --integrity -",
                false,
            ),
            ("-é", "-é", false),
        ] {
            let given: Vec<_> = given.split(' ').map(String::from).collect();
            let found = super::separate(&given);
            assert_eq!((found.0.join(" ").as_str(), found.1), (words, has_letter));
        }
    }
}
