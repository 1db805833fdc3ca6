//! Narrowing a snapshot to some of its NICs.

use std::ffi::CString;

use crate::error::{Error, Result};
use crate::flag::{NIC_PORT, NICS};
use crate::plan::NicOptions;
use crate::system::System;
use crate::text::quoted;

impl NicOptions {
    /// Leaves the snapshot only the NICs and ports that may be used, so that plans and limits go by
    /// those.
    pub(crate) fn filter(&self, system: &mut System) -> Result<()> {
        self.filter_by_name(system)?;
        self.nic_port.map_or(Ok(()), |number| keep_port(system, number.into()))
    }

    fn filter_by_name(&self, system: &mut System) -> Result<()> {
        let names: Vec<_> = system.nics.iter().map(|nic| nic.name.as_str()).collect();
        let present = if names.is_empty() { "none".into() } else { names.join(", ") };
        let refuse = |why| Error::unavailable(format!("{NICS} {why}; this host has {present}"));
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
        system.nics_were_named = !self.nics.is_empty();
        if kept.contains(&false) {
            if !kept.contains(&true) {
                return Err(refuse("leaves no NIC".into()));
            }
            keep_nics(system, &kept);
        }
        Ok(())
    }
}

fn keep_port(system: &mut System, number: u32) -> Result<()> {
    let last = system.nics.iter().flat_map(|nic| &nic.ports).map(|port| port.number).max();
    if let Some(last) = last.filter(|&last| last < number) {
        return Err(Error::input(format!("{NIC_PORT} {number}: no NIC has a port beyond {last}")));
    }
    system.nics.iter_mut().for_each(|nic| nic.ports.retain(|port| port.number == number));
    Ok(())
}

/// Whether a shell's pattern matches the whole name.
fn matches(pattern: &str, name: &str) -> bool {
    let (Ok(pattern), Ok(name)) = (CString::new(pattern), CString::new(name)) else { return false };
    // SAFETY: both strings end in a zero.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), 0) == 0 }
}

/// Renumbers the NICs that are kept. A device that loses all its nearest NICs gets those of its NUMA
/// node, or else any.
pub(crate) fn keep_nics(system: &mut System, kept: &[bool]) {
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
    use crate::system::{Gpu, Nic, NicPort};

    /// Four GPUs, each beside its own NIC, two on each node.
    fn filtered(patterns: &str) -> Result<(Vec<String>, Vec<Vec<u32>>)> {
        let nic =
            |n: u32| Nic { name: format!("mlx5_{n}"), numa_node: Some(n / 2), ..Nic::default() };
        let gpu = |n: u32| Gpu { nearest_nics: vec![n], numa_node: Some(n / 2), ..Gpu::default() };
        let (nics, gpus) = ((0..4).map(nic).collect(), (0..4).map(gpu).collect());
        let mut system = System { nics, gpus, ..System::default() };
        let nics = patterns.split(',').map(String::from).collect();
        NicOptions { nics, ..NicOptions::default() }.filter(&mut system)?;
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
            let Err(Error::Unavailable(text)) = filtered(patterns) else {
                panic!("{patterns} passed")
            };
            assert!(text.contains(why) && text.contains("mlx5_0, mlx5_1"), "{text}");
        }
    }

    #[test]
    fn only_the_chosen_port_counts() {
        let port = |number| NicPort { number, state: Some("ACTIVE".into()), ..NicPort::default() };
        let nic = |ports| Nic { ports: (1..=ports).map(port).collect(), ..Nic::default() };
        let mut system = System { nics: vec![nic(2), nic(1)], ..System::default() };
        let choose = |number| NicOptions { nic_port: Some(number), ..NicOptions::default() };
        assert!(choose(3).filter(&mut system).unwrap_err().to_string().contains("beyond 2"));
        choose(2).filter(&mut system).unwrap();
        assert!(system.nics[0].ports.iter().map(|port| port.number).eq([2]));
        assert!(!system.nics[1].is_active());
    }
}
