//! A cluster's whole check over real connections, with a model in place of each node's hardware.
//!
//! The other ranks are threads of a second process, so that rank 0's memory can be read by itself.

use std::rc::Rc;
use std::time::Duration;

use super::cluster::{self, Node, PortRole};
use super::ports::{PortState, Ports};
use crate::Format;
use crate::backends::Hardware;
use crate::backends::fabric::{Arrival, Buffer, Job, Stream, Timing};
use crate::engine::fabric::Streams;
use crate::error::{Error, Result};
use crate::judge::check::amendment::Amendment;
use crate::judge::check::siblings::Lag;
use crate::judge::fabric::model::{self, GB_PER_S, RAILS};
use crate::plan::check::Criteria;
use crate::plan::fabric::{Inventory, Transport};
use crate::ranks::Ranks;
use crate::ranks::tests::{AuthListener, Wait, control_bytes, host, join};
use crate::report::{
    Check, CheckedPath, Command, FabricPort, Limit, PathKind, PathVerdict, Report, Status,
};
use crate::session::{Context, Reports};
use crate::system::System;

const WAIT: Wait = Wait { time: Duration::from_secs(600), tolerates_absence: true };
const ADDRESS_VARIABLE: &str = "BUSMARK_MODEL_ADDRESS";
const SLOW_SENDER: (u32, usize) = (5, 3);
/// The paths of a node with two sockets, 8 GPUs and 8 NICs.
const PATHS: [(PathKind, usize); 12] = [
    (PathKind::HostMemory, 2),
    (PathKind::HostToHost, 2),
    (PathKind::MemoryTest, 8),
    (PathKind::GpuMemory, 8),
    (PathKind::HostToGpu, 8),
    (PathKind::GpuToHost, 8),
    (PathKind::HostBothWays, 8),
    (PathKind::HostLinks, 2),
    (PathKind::GpuToGpu, 56),
    (PathKind::AllToAll, 1),
    (PathKind::Nic, 8),
    (PathKind::GpuNic, 8),
];

fn near(figure: f64) -> f64 {
    figure * (0.98 + 0.04 * fastrand::f64())
}

fn criteria() -> Criteria {
    Criteria { has_fabric: true, ..Criteria::default() }
}

struct ModelNode(Report, u32);

impl ModelNode {
    fn new(rank: u32) -> Self {
        let path = |kind: PathKind, index| CheckedPath {
            name: format!("{} {index}", kind.name()),
            kind,
            verdict: PathVerdict::Pass,
            gb_per_s: Some(near(55.0)),
            noise: Some(near(0.001)),
            limit: Some(Limit {
                gb_per_s: 63.01538461538461,
                basis: "PCIe 5 x16 x 0.985 coding / 8".into(),
            }),
            floor_gb_per_s: Some(40.96),
            pass_gb_per_s: Some(47.89169230769231),
            siblings: "NVIDIA H100 80GB HBM3 on PCIe 5 x16 x 0.985 coding / 8".into(),
            share_of_siblings: Some(near(1.0)),
            share_of_best: Some(near(0.98)),
            attempts: 1,
            ..CheckedPath::default()
        };
        let paths = PATHS
            .into_iter()
            .flat_map(|(kind, count)| (0..count).map(move |index| path(kind, index)))
            .collect();
        let report = Report::new(
            Command::Check,
            System { host: model::inventory(rank, None).host, ..System::default() },
        );
        Self(
            Report {
                status: Status::Pass,
                check: Some(Check { paths, rounds: 1, ..Check::default() }),
                ..report
            },
            rank,
        )
    }
}

impl Node for ModelNode {
    fn check(&mut self, _: &mut Context) {}

    fn report(&self) -> Report {
        self.0.clone()
    }

    fn drafter(&self) -> Box<dyn Fn(&Error) -> Report + Send> {
        Box::new(|_| Report::default())
    }

    fn inventory(&self, rank: u32) -> Inventory {
        model::inventory(rank, None)
    }

    fn measure_again(&mut self, lags: &[Lag], _: &mut Context) {
        assert!(lags.is_empty());
    }

    fn amend(&mut self, amendment: Amendment) {
        amendment.apply(&mut self.0, &criteria());
    }

    fn test_collective(&self, _: &Ranks, _: &mut Context) -> Result<super::collective::Across> {
        unreachable!("the criteria have no collective")
    }

    fn open_ports(&self, transport: Transport, role: PortRole, _: &Ranks) -> Result<Ports> {
        let names: Vec<_> = match transport {
            Transport::Verbs => (0..RAILS).map(|rail| format!("mlx5_{rail}")).collect(),
            _ => vec![transport.name()],
        };
        let share = |port| if (self.1, port) == SLOW_SENDER { 0.5 } else { 1.0 };
        let streams = names
            .iter()
            .enumerate()
            .map(|(port, name)| Some(ModelPort(name.clone(), share(port))))
            .collect();
        let hardware = Rc::new(Hardware::new(System::default(), WAIT.time));
        let states = names
            .into_iter()
            .map(|name| PortState::Ready(Box::new(CheckedPath { name, ..CheckedPath::default() })));
        Ok(Ports {
            meter: Box::new(Streams::new(streams, hardware, role.settings)),
            states: states.collect(),
            uses_gpus: false,
        })
    }
}

/// Its name, and the share of the usual rate at which it sends.
struct ModelPort(String, f64);

impl Stream for ModelPort {
    type Offer = serde_json::Value;

    fn buffer(&self) -> Option<&Buffer> {
        None
    }

    /// As long as a NIC's, and as random.
    fn offer(&mut self, _: Job, _: &dyn crate::backends::Provider) -> Result<Self::Offer> {
        let number = || fastrand::u32(..1 << 24);
        let gid = serde_json::json!({ "index": 0, "address": format!("fe80::a088:c203:{:x}:{:x}", fastrand::u16(..), fastrand::u16(..)), "is_roce_v2": false });
        Ok(serde_json::json!({
            "port": {
                "name": format!("{}:1", self.0), "is_ethernet": false, "needs_global_route": false, "lid": fastrand::u16(..), "gid": gid,
                "mtu_bytes": 4096, "max_message_bytes": 1 << 30, "reads_answered": 16, "first_sequence_number": number(), "partition_key": 65535,
            },
            "pairs": [[number(), 713], [number(), 713], [number(), 713], [number(), 713]],
            "buffer": { "address": fastrand::u64(..1 << 47), "key": number() },
            "bytes": 256 << 20,
        }))
    }

    fn connect(&mut self, _: Job, _: &Self::Offer, _: Timing) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, _: Timing) -> Result<(u64, f64)> {
        Ok((1 << 28, f64::from(1 << 28) / near(1e9 * GB_PER_S * self.1)))
    }

    fn receive(&mut self, _: Timing) -> Result<Arrival> {
        Ok(Arrival::Bytes(1 << 28))
    }

    fn close(&mut self) -> f64 {
        0.0
    }

    fn port(&self) -> FabricPort {
        FabricPort {
            name: Some(self.0.clone()),
            memory: "G0".into(),
            gbit_per_s: Some(400.0),
            mtu: Some(4096),
            ..FabricPort::default()
        }
    }
}

fn check(ranks: &Ranks) -> Reports {
    let mut node = ModelNode::new(ranks.rank());
    cluster::run(
        &mut node,
        &criteria(),
        super::default_settings(),
        ranks,
        &mut Context::without_outputs(&mut ()),
    )
}

/// `bench/fabric.py` raises the number of ranks.
#[test]
fn rank_0_moves_and_holds_little_for_each_rank() {
    let size: u32 = std::env::var("BUSMARK_MODEL_RANKS").map_or(70, |text| text.parse().unwrap());
    if let Ok(address) = std::env::var(ADDRESS_VARIABLE) {
        crate::os::allow_open_files(2 * u64::from(size));
        return std::thread::scope(|scope| {
            for (rank, address) in (1..size).map(|rank| (rank, &address)) {
                scope.spawn(move || {
                    let ranks = join(address, (rank, size), WAIT);
                    assert_eq!(check(&ranks).own.status == Status::Slow, rank == SLOW_SENDER.0);
                    ranks.barrier().unwrap();
                });
            }
        });
    }
    let listener = AuthListener::open("127.0.0.1:0").unwrap();
    let mut others = std::process::Command::new(std::env::current_exe().unwrap());
    others
        .arg("rank_0_moves_and_holds_little_for_each_rank")
        .env(ADDRESS_VARIABLE, listener.address.to_string());
    let others = others.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let ranks = host(listener, size, WAIT);
    let (whole, bytes) = (check(&ranks).whole.unwrap(), control_bytes(&ranks));
    ranks.barrier().unwrap();
    let others = others.wait_with_output().unwrap();
    assert!(others.status.success(), "{}", String::from_utf8_lossy(&others.stdout));

    assert_eq!(whole.drain_reason().unwrap(), "busmark: node0005 mlx5_3 slow sending");
    assert_eq!(whole.good_and_bad_hosts().map(|hosts| hosts.len()), [size as usize - 1, 1]);
    assert!(whole.render(Format::Table).lines().count() <= 40);
    let page = whole.render(Format::Html);
    assert!(page.contains(&format!("1 of {size} nodes rejected")) && page.len() < 1 << 20);
    std::env::var_os("BUSMARK_MODEL_PAGE")
        .into_iter()
        .for_each(|path| std::fs::write(path, &page).unwrap());
    let report_bytes = whole.render(Format::Json).len();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok()
    });
    println!(
        "figures: {}",
        serde_json::json!({ "ranks": size, "control_bytes": bytes, "peak_bytes": peak.unwrap() << 10, "report_bytes": report_bytes })
    );
    assert!(bytes < 50_000 * u64::from(size), "{bytes}");
}
