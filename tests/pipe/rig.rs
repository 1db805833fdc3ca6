//! Starting ranks, and reading their reports.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use harness::free_address;
use harness::{Finished, Running};
use serde_json::Value;

/// A few messages of one size.
pub const BRIEF: &str = "--size 1000 --perturb 0 --iterations 2 --repeats 3";

/// `busmark pipe`, with a report in JSON.
pub fn pipe(arguments: &str) -> Command {
    let mut command = harness::busmark(&format!("pipe --format json {arguments}"));
    command.env_remove("BUSMARK_TOKEN");
    command
}

pub fn passes(command: &mut Command) -> Value {
    harness::run(command).exits(0).json()
}

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits until a rank is sending through shared memory or TCP. It has then used more CPU time
/// than starting takes.
pub fn wait_until_busy(process: u32) {
    const TICKS: u64 = 15;
    eventually("the rank gets busy", || {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
        let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        (times.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>() >= TICKS).then_some(())
    });
}

/// A listener, and the ranks that connect to it.
pub fn start_ranks(count: usize, arguments: &str) -> Vec<Running> {
    let address = free_address();
    let role = |rank| match rank {
        0 => format!("--listen {address} --ranks {count}"),
        _ => format!("--connect {address}"),
    };
    (0..count)
        .map(|rank| harness::start(&mut pipe(&format!("{} {arguments}", role(rank)))))
        .collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

pub fn transfers(report: &Value) -> impl Iterator<Item = &Value> {
    list(&report["tests"]).iter().flat_map(|test| list(&test["transfers"]))
}

pub fn faults(report: &Value) -> Vec<&Value> {
    transfers(report).flat_map(|transfer| list(&transfer["faults"])).collect()
}

#[track_caller]
pub fn assert_says(finished: &Finished, words: &str) {
    harness::assert_holds(&finished.stderr, words);
}

pub fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).exists())
}

/// A shell with a network of its own, which has only loopback.
pub fn isolated_shell(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--net",
        "sh",
        "-ec",
        &format!("ip link set lo up; {script}"),
        "sh",
    ]);
    command.stdin(Stdio::null());
    command
}

pub static HAS_NAMESPACES: LazyLock<bool> =
    LazyLock::new(|| isolated_shell("true").output().is_ok_and(|output| output.status.success()));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mpi {
    Open,
    OpenWithUcx,
    Mpich,
}

impl Mpi {
    fn launcher(self) -> &'static str {
        if self == Self::Mpich { "mpirun.mpich" } else { "mpirun.openmpi" }
    }

    pub fn is_installed(self) -> bool {
        let folder = format!("/usr/lib/{}-linux-gnu/openmpi/lib/openmpi3", std::env::consts::ARCH);
        let has_ucx = Path::new(&folder).join("mca_pml_ucx.so").exists();
        is_installed(self.launcher()) && (self != Self::OpenWithUcx || has_ucx)
    }

    /// `busmark pipe` on some ranks, with `variables` set for them alone. All stays on this host.
    pub fn launch(self, ranks: u32, variables: &[String], arguments: &str) -> Command {
        self.launch_any(ranks, variables, &format!("pipe {arguments}"))
    }

    /// As `launch`, with the command among the arguments.
    pub fn launch_any(self, ranks: u32, variables: &[String], arguments: &str) -> Command {
        let mut command =
            if *HAS_NAMESPACES { isolated_shell(r#"exec "$@""#) } else { Command::new("env") };
        let settings = match self {
            Self::Open => "--mca pml ob1 --mca btl self,vader",
            Self::OpenWithUcx => {
                "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any"
            }
            Self::Mpich => "",
        };
        command.arg(self.launcher()).args(settings.split_whitespace());
        if self != Self::Mpich {
            command.args("--allow-run-as-root --oversubscribe --bind-to none".split(' '));
            command.args("--mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1".split(' '));
        }
        command.args(["-np", &ranks.to_string(), "env", "UCX_TLS=self,sm"]).args(variables);
        command.arg(harness::binary()).args(arguments.split_whitespace());
        command.stdin(Stdio::null());
        command
    }
}
