//! Where the ranks meet, as torchrun, an indexed Kubernetes job or Slurm tell each of them.

use std::net::IpAddr;

use super::hostlist;
use super::tcp::MAX_RANKS;
use crate::error::{Error, Result};
use crate::text::quoted;

/// torchrun's default, whose own store listens there.
const USUAL_MASTER_PORT: u32 = 29500;
/// Under the ports that the kernel hands out. Each step of a Slurm job takes one by its number.
const SLURM_PORTS: std::ops::Range<u32> = 20_000..29_000;
/// The variables with a process's rank and the number of ranks, innermost launcher first.
const SOURCES: [[&str; 2]; 3] = [
    ["RANK", "WORLD_SIZE"],
    ["JOB_COMPLETION_INDEX", "WORLD_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rendezvous {
    pub rank: u32,
    pub size: u32,
    /// That of rank 0.
    pub host: String,
    pub port: u16,
    /// Whether all ranks are on this host, and meet on its loopback.
    pub is_local: bool,
    /// The host of each rank, where the launcher tells.
    pub hosts: Vec<String>,
}

impl Rendezvous {
    /// `size` is `--ranks`. Without `--join`, only Slurm's variables count.
    pub(super) fn detect(size: Option<u32>, is_asked_for: bool) -> Result<Self> {
        let variable = |name: &str| {
            let is_read = is_asked_for || name.starts_with("SLURM_") || name == "BUSMARK_PORT";
            std::env::var(name).ok().filter(|value| is_read && !value.trim().is_empty())
        };
        Self::from_environment(&variable, size)
    }

    pub(crate) fn from_environment(
        variable: &dyn Fn(&str) -> Option<String>,
        given: Option<u32>,
    ) -> Result<Self> {
        let number = |name: &str, most: u32| {
            let parse = |text: String| {
                let wrong = || {
                    Error::input(format!(
                        "{name} is {}, and must be a number up to {most}",
                        quoted(&text)
                    ))
                };
                text.trim().parse().ok().filter(|&number| number <= most).ok_or_else(wrong)
            };
            variable(name).map(parse).transpose()
        };
        let [rank_name, size_name] = SOURCES.into_iter().find(|[rank, _]| variable(rank).is_some()).ok_or_else(|| {
            Error::input(
                "--join finds no rank: it needs RANK (torchrun), JOB_COMPLETION_INDEX (an indexed \
                 Kubernetes job) or SLURM_PROCID (srun)",
            )
        })?;
        let size = match (number(size_name, MAX_RANKS)?, given) {
            (Some(size), Some(given)) if size != given => {
                return Err(Error::input(format!("--ranks is {given}, and {size_name} is {size}")));
            }
            (size, given) => size.or(given).filter(|&size| size > 0).ok_or_else(|| {
                Error::input(format!("--join needs the number of ranks, in {size_name} or --ranks"))
            })?,
        };
        let rank = number(rank_name, size - 1)?.unwrap_or(0);
        let is_slurm = rank_name == "SLURM_PROCID";
        let nodes = variable("SLURM_STEP_NODELIST").filter(|_| is_slurm).map(|list| {
            let wrong = || {
                Error::input(format!("SLURM_STEP_NODELIST is no list of up to {MAX_RANKS} hosts"))
            };
            hostlist::expand(&list).ok_or_else(wrong)
        });
        let nodes = nodes.transpose()?.unwrap_or_default();
        // A heterogeneous step, an arbitrary distribution and ranks by topology number the tasks in
        // another order than the list's.
        let place =
            variable("SLURMD_NODENAME").and_then(|own| nodes.iter().position(|one| *one == own));
        let is_one_to_a_node = nodes.len() == size as usize;
        let rank = place.filter(|_| is_one_to_a_node).map_or(rank, |place| place as u32);
        if let Some(place @ 1..) = place.filter(|_| rank == 0 && variable("MASTER_ADDR").is_none())
        {
            return Err(Error::input(format!(
                "rank 0 is on {0}, and the others look for it on {1}; give --join, with MASTER_ADDR={0}",
                nodes[place], nodes[0]
            )));
        }
        let is_alone_here =
            size == 1 || nodes.len() == 1 || number("LOCAL_WORLD_SIZE", MAX_RANKS)? == Some(size);
        let host = match variable("MASTER_ADDR").or(nodes.first().cloned()) {
            _ if is_alone_here => "127.0.0.1".into(),
            Some(host) => host.trim().trim_matches(['[', ']']).to_owned(),
            None => return Err(Error::input("--join needs the host of rank 0, in MASTER_ADDR")),
        };
        let of_step = || {
            let [job, step] =
                ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|name| number(name, u32::MAX).ok().flatten());
            let index = job?.wrapping_mul(97).wrapping_add(step.unwrap_or(0));
            Some(SLURM_PORTS.start + index % SLURM_PORTS.len() as u32)
        };
        let most = u32::from(u16::MAX);
        let port = match number("BUSMARK_PORT", most)?.filter(|&port| port > 0) {
            Some(port) => port,
            None => {
                number("MASTER_PORT", most - 1)?
                    .or(of_step().filter(|_| is_slurm))
                    .unwrap_or(USUAL_MASTER_PORT)
                    + 1
            }
        };
        let is_local =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let hosts = if is_one_to_a_node { nodes } else { Vec::new() };
        Ok(Self { rank, size, host, port: port as u16, is_local, hosts })
    }

    pub(crate) fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(variables: &str, given: Option<u32>) -> Result<(u32, u32, String, bool)> {
        let variable = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        };
        let found = Rendezvous::from_environment(&variable, given)?;
        Ok((found.rank, found.size, found.address(), found.is_local))
    }

    #[test]
    fn each_launcher_gives_a_rank_and_an_address() {
        let slurm =
            "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=n[07-09] SLURM_JOB_ID=1";
        let torch = "RANK=5 WORLD_SIZE=8 MASTER_ADDR=fd00::1 MASTER_PORT=700";
        assert_eq!(detect(slurm, None), Ok((2, 3, "n07:20098".into(), false)));
        assert_eq!(
            detect(&format!("{slurm} {torch}"), None),
            Ok((5, 8, "[fd00::1]:701".into(), false))
        );
        let on_one_host = format!("{torch} LOCAL_WORLD_SIZE=8 BUSMARK_PORT=9");
        assert_eq!(detect(&on_one_host, None), Ok((5, 8, "127.0.0.1:9".into(), true)));
        let pod = "JOB_COMPLETION_INDEX=1 MASTER_ADDR=job-0.job";
        assert_eq!(detect(pod, Some(4)), Ok((1, 4, "job-0.job:29501".into(), false)));
    }

    #[test]
    fn ranks_follow_the_node_list_where_slurm_numbers_its_tasks_otherwise() {
        let task = |number, tasks, node| {
            let own = format!(
                "SLURM_PROCID={number} SLURM_STEP_NUM_TASKS={tasks} SLURMD_NODENAME={node}"
            );
            detect(&format!("{own} SLURM_STEP_NODELIST=cpu1,gpu[1-2]"), None).map(|found| found.0)
        };
        assert_eq!([task(0, 3, "gpu1"), task(1, 3, "gpu2"), task(2, 3, "cpu1")], [1, 2, 0].map(Ok));
        assert_eq!([task(0, 6, "cpu1"), task(1, 6, "gpu1")], [0, 1].map(Ok));
        assert!(task(0, 6, "gpu1").unwrap_err().to_string().contains("MASTER_ADDR=gpu1"));
    }

    #[test]
    fn what_is_missing_or_wrong_is_named() {
        for (variables, words) in [
            ("WORLD_SIZE=2", "finds no rank"),
            ("RANK=0", "WORLD_SIZE or --ranks"),
            ("RANK=2 WORLD_SIZE=2", "RANK is '2'"),
            ("RANK=0 WORLD_SIZE=99999999", "up to 16384"),
            ("RANK=0 WORLD_SIZE=2", "MASTER_ADDR"),
            ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=65535", "MASTER_PORT"),
        ] {
            let error = detect(variables, None).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
