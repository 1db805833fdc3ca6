//! The ranks of a collective, and which of them form a group.

use std::collections::HashMap;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Memory, Plan, Transport};
use crate::error::{Error, Result};

pub(crate) const MAX_RANKS: usize = 1 << 14;

/// Which ranks run a collective together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grouping {
    Node,
    /// Those at the same place on their hosts.
    Rail,
    And(u32),
    Or(u32),
    Mod(u32),
    Div(u32),
}

impl Grouping {
    /// What the ranks of a group have in common. `rail` is a rank's place on its host.
    pub(crate) fn colour(self, number: u32, host: u32, rail: u32) -> u32 {
        match self {
            Self::Node => host,
            Self::Rail => rail,
            Self::And(mask) => number & mask,
            Self::Or(mask) => number | mask,
            Self::Mod(divisor) => number % divisor,
            Self::Div(divisor) => number / divisor,
        }
    }
}

impl FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let (word, number) = text
            .split_once([':', ' '])
            .map_or((&*text, None), |(word, number)| (word, Some(number)));
        let number = number.map(|text| {
            text.strip_prefix("0x").map_or(text.parse(), |hex| u32::from_str_radix(hex, 16))
        });
        Ok(match (word, number) {
            ("node", None) => Self::Node,
            ("rail", None) => Self::Rail,
            ("and", Some(Ok(number))) => Self::And(number),
            ("or", Some(Ok(number))) => Self::Or(number),
            ("mod", Some(Ok(number @ 1..))) => Self::Mod(number),
            ("div", Some(Ok(number @ 1..))) => Self::Div(number),
            _ => {
                return Err(
                    "give node, rail, or a rule for a rank's number: and:N, or:N, mod:N or div:N"
                        .into(),
                );
            }
        })
    }
}

impl std::fmt::Display for Grouping {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Node => write!(to, "node"),
            Self::Rail => write!(to, "rail"),
            Self::And(number) => write!(to, "and:{number}"),
            Self::Or(number) => write!(to, "or:{number}"),
            Self::Mod(number) => write!(to, "mod:{number}"),
            Self::Div(number) => write!(to, "div:{number}"),
        }
    }
}

/// One rank of a collective: a GPU, or under MPI a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Participant {
    pub process: u32,
    /// Its index among those that its process sees.
    pub gpu: Option<u32>,
    /// How many participants share that GPU, or else its host.
    pub sharers: u32,
    pub group: u32,
    /// Its rank within its group.
    pub rank: u32,
}

/// Returns the participants and the size of a group. Each process comes with the first process on its
/// host, and with the identities of its GPUs. Those that see the same GPUs divide them, and
/// one without a GPU takes no part in a collective on GPUs.
pub(crate) fn participants(
    processes: &[(u32, Vec<String>)],
    plan: &Plan,
) -> Result<(Vec<Participant>, u32)> {
    let (alike, mut places) = (processes.iter().counts(), HashMap::<_, usize>::new());
    let (mut all, mut on_host, mut groups) =
        (Vec::new(), HashMap::<u32, u32>::new(), HashMap::new());
    for (process, own @ (host, gpus)) in (0..).zip(processes) {
        let (place, count) =
            (*places.entry(own).and_modify(|place| *place += 1).or_default(), alike[own]);
        let first = place * gpus.len() / count;
        let share = ((place + 1) * gpus.len() / count - first).max(1);
        let indexes = match (plan.memory, plan.transport) {
            (Memory::Gpu, _) if gpus.is_empty() => continue,
            (_, Transport::Mpi) => first..first + 1,
            (_, Transport::Nccl) => first..first + share,
        };
        for gpu in indexes.map(|index| (!gpus.is_empty()).then_some(index as u32)) {
            let (number, rail) = (
                if plan.groups_processes { process } else { all.len() as u32 },
                *on_host.entry(*host).and_modify(|rail| *rail += 1).or_default(),
            );
            let colour = plan.grouping.map_or(0, |grouping| grouping.colour(number, *host, rail));
            let next = groups.len() as u32;
            let (group, size) = groups.entry(colour).or_insert((next, 0));
            let sharers = count.div_ceil(gpus.len().max(1)) as u32;
            all.push(Participant { process, gpu, sharers, group: *group, rank: *size });
            *size += 1;
        }
    }
    match groups.values().map(|&(_, size)| size).minmax().into_option() {
        _ if all.len() > MAX_RANKS => Err(Error::input(format!(
            "a collective has at most {MAX_RANKS} ranks, not {}",
            all.len()
        ))),
        Some((least, most)) if least < most => Err(Error::input(format!(
            "--group-by makes groups of {least} and of {most} ranks, and they must be equal"
        ))),
        sizes => Ok((all, sizes.map_or(0, |(size, _)| size))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process as its host and its GPUs, and each participant as process, GPU, group and rank.
    fn placed(processes: &[(u32, &str)], grouping: &str) -> Result<String> {
        let processes: Vec<_> = processes
            .iter()
            .map(|(host, gpus)| (*host, gpus.chars().map(String::from).collect()))
            .collect();
        let plan = Plan::of(super::super::Collective::AllReduce, "8".parse().unwrap());
        let (all, _) = participants(&processes, &Plan { grouping: grouping.parse().ok(), ..plan })?;
        Ok(all
            .iter()
            .map(|one| format!("{}{}{}{}", one.process, one.gpu.unwrap(), one.group, one.rank))
            .join(" "))
    }

    #[test]
    fn processes_divide_the_gpus_that_they_all_see() {
        assert_eq!(placed(&[(0, "abcd"), (0, "abcd")], "").unwrap(), "0000 0101 1202 1303");
        assert_eq!(
            placed(&[(0, "a"), (0, "b"), (2, "a"), (2, "a")], "").unwrap(),
            "0000 1001 2002 3003"
        );
        assert_eq!(placed(&[(0, ""), (1, "ab")], "").unwrap(), "1000 1101");
    }

    #[test]
    fn groups_go_by_node_by_rail_or_by_number() {
        let hosts = [(0, "ab"), (1, "ab")];
        for (rules, wanted) in [
            (["node", "div:2", "OR 0x1"], "0000 0101 1010 1111"),
            (["rail", "mod:2", "and:1"], "0000 0110 1001 1111"),
        ] {
            rules
                .iter()
                .for_each(|rule| assert_eq!(placed(&hosts, rule).unwrap(), wanted, "{rule}"));
        }
        assert!(placed(&hosts, "mod:3").unwrap_err().to_string().contains("groups of 1 and of 2"));
        assert!("mod:0".parse::<Grouping>().is_err());
    }
}
