//! The flags that choose NICs and set up their connections.

use std::collections::BTreeMap;
use std::ffi::CString;

use clap::{ValueEnum, value_parser};

use crate::error::{Error, Result};
use crate::plan::value_name;
use crate::system::System;
use crate::text::quoted;
use crate::units::{format_size, parse_size};

/// The longest message that InfiniBand defines.
const MAX_CHUNK_BYTES: u64 = 1 << 31;

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "rdma")]
#[command(next_help_heading = "RDMA")]
pub(crate) struct Options {
    /// Use only the NICs with these names, such as 'mlx5_[0-3],mlx5_8', or all but some, such as
    /// ^mlx5_4. Those that remain are numbered from 0
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub nics: Vec<String>,

    /// The port of each NIC, from 1 [default: its first active one]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    pub nic_port: Option<u8>,

    /// The entry of each port's GID table [default: on RoCE, the most routable]
    #[arg(long, value_name = "N")]
    pub gid_index: Option<u8>,

    /// The bytes in one RDMA request [default: 1M]
    #[arg(long, value_name = "SIZE", value_parser = parse_chunk)]
    pub nic_chunk: Option<u64>,

    /// The packets' service level, 0 to 15 [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=15))]
    pub service_level: Option<u8>,

    /// The packets' traffic class, 0 to 255; on RoCE v2, four times the DSCP plus ECN [default: 0]
    #[arg(long, value_name = "N")]
    pub traffic_class: Option<u8>,

    /// Whether PCIe may reorder the NIC's accesses to memory [default: on, if libibverbs has it]
    #[arg(long, value_enum, value_name = "SWITCH", ignore_case = true)]
    pub relaxed_ordering: Option<Switch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Switch {
    On,
    Off,
}

fn parse_chunk(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    let limits = || format!("a request holds from 1 byte to {}", format_size(MAX_CHUNK_BYTES));
    (1..=MAX_CHUNK_BYTES).contains(&bytes).then_some(bytes).ok_or_else(limits)
}

impl Options {
    fn flags(&self) -> impl Iterator<Item = (&'static str, String)> {
        let number = |number: Option<u8>| number.map(|number| number.to_string());
        let flags = [
            ("--nics", (!self.nics.is_empty()).then(|| self.nics.join(","))),
            ("--nic-port", number(self.nic_port)),
            ("--gid-index", number(self.gid_index)),
            ("--nic-chunk", self.nic_chunk.map(|bytes| bytes.to_string())),
            ("--service-level", number(self.service_level)),
            ("--traffic-class", number(self.traffic_class)),
            ("--relaxed-ordering", self.relaxed_ordering.map(value_name)),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some((flag, value?)))
    }

    /// The first flag that was given, with its dashes.
    pub(crate) fn given(&self) -> Option<&'static str> {
        self.flags().next().map(|(flag, _)| flag)
    }

    /// What was given, by its flag without the dashes, for the report.
    pub(crate) fn listing(&self) -> BTreeMap<String, String> {
        self.flags().map(|(flag, value)| (flag.trim_start_matches('-').into(), value)).collect()
    }

    /// Drops the NICs that `--nics` excludes, and renumbers the rest.
    pub(crate) fn filter(&self, system: &mut System) -> Result<()> {
        let names: Vec<_> = system.nics.iter().map(|nic| nic.name.as_str()).collect();
        let present = if names.is_empty() { "none".into() } else { names.join(", ") };
        let refuse = |why| Error::input(format!("--nics {why}; this host has {present}"));
        let mut kept = vec![self.nics.iter().all(|pattern| pattern.starts_with('^')); names.len()];
        // Exclusions come last, so that they win.
        for keeps in [true, false] {
            for pattern in self.nics.iter().filter(|pattern| pattern.starts_with('^') != keeps) {
                let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
                if !names.iter().any(|name| matches(pattern, name)) {
                    return Err(refuse(format!("names {}, which matches no NIC", quoted(pattern))));
                }
                let matching = names.iter().zip(&mut kept).filter(|(n, _)| matches(pattern, n));
                matching.for_each(|(_, kept)| *kept = keeps);
            }
        }
        if kept.contains(&false) {
            if !kept.contains(&true) {
                return Err(refuse("leaves no NIC".into()));
            }
            keep_nics(system, &kept);
        }
        Ok(())
    }
}

/// Whether a shell's pattern matches the whole name.
fn matches(pattern: &str, name: &str) -> bool {
    let (Ok(pattern), Ok(name)) = (CString::new(pattern), CString::new(name)) else { return false };
    // SAFETY: both strings end in a zero.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), 0) == 0 }
}

/// A device that loses all its nearest NICs gets those of its NUMA node, or else any.
fn keep_nics(system: &mut System, kept: &[bool]) {
    let survivors: Vec<u32> = (0..).zip(kept).filter(|(_, kept)| **kept).map(|(i, _)| i).collect();
    system.nics = survivors.iter().map(|&index| system.nics[index as usize].clone()).collect();
    let System { nics, gpus, numa_nodes, .. } = system;
    let renumber = |nearest: &mut Vec<u32>, node: Option<u32>| {
        let position = |old: &u32| survivors.iter().position(|index| index == old);
        *nearest = nearest.iter().filter_map(position).map(|index| index as u32).collect();
        if nearest.is_empty() {
            let merit = |index: &u32| {
                let nic = &nics[*index as usize];
                (nic.is_active(), node.is_some() && nic.numa_node == node)
            };
            let all = 0..nics.len() as u32;
            let best = all.clone().map(|index| merit(&index)).max();
            nearest.extend(all.filter(|index| Some(merit(index)) == best));
        }
    };
    gpus.iter_mut().for_each(|gpu| renumber(&mut gpu.nearest_nics, gpu.numa_node));
    (0..).zip(numa_nodes).for_each(|(index, node)| renumber(&mut node.nearest_nics, Some(index)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::{Gpu, Nic};

    /// Four GPUs, each beside its own NIC, two on each node.
    fn filtered(patterns: &str) -> Result<(Vec<String>, Vec<Vec<u32>>)> {
        let nic = |n| Nic { name: format!("mlx5_{n}"), numa_node: Some(n / 2), ..Nic::default() };
        let gpu = |n| Gpu { nearest_nics: vec![n], numa_node: Some(n / 2), ..Gpu::default() };
        let (nics, gpus) = ((0..4).map(nic).collect(), (0..4).map(gpu).collect());
        let mut system = System { nics, gpus, ..System::default() };
        let nics = patterns.split(',').map(String::from).collect();
        Options { nics, ..Options::default() }.filter(&mut system)?;
        let names = system.nics.into_iter().map(|nic| nic.name).collect();
        Ok((names, system.gpus.into_iter().map(|gpu| gpu.nearest_nics).collect()))
    }

    #[test]
    fn the_rest_are_renumbered_and_orphans_get_a_nic_of_their_node() {
        for patterns in ["mlx5_[1-3]", "^mlx5_0", "^mlx5_0,mlx*", "mlx5_3,mlx5_1,mlx5_2"] {
            let (names, nearest) = filtered(patterns).unwrap();
            assert_eq!(names, ["mlx5_1", "mlx5_2", "mlx5_3"]);
            assert_eq!(nearest, [[0], [0], [1], [2]]);
        }
        assert_eq!(filtered("mlx5_[23]").unwrap().1[0], [0, 1]);
    }

    #[test]
    fn a_filter_without_effect_or_survivors_is_refused() {
        for (patterns, why) in [("mlx5", "no NIC"), ("^rxe0", "no NIC"), ("^*", "leaves no NIC")] {
            let Err(Error::Input(text)) = filtered(patterns) else { panic!("{patterns} passed") };
            assert!(text.contains(why) && text.contains("mlx5_0, mlx5_1"), "{text}");
        }
    }
}
