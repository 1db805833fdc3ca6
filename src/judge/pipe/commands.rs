//! Command lines that repeat a failure, as it was or with one thing changed.

use std::collections::BTreeMap;

use super::Flags;
use crate::report::{Experiment, FaultKind, MpiLibrary, Report};

#[derive(Clone)]
pub(super) struct Rerun<'a> {
    report: &'a Report,
    known: &'a Flags,
    mpi: Option<&'a MpiLibrary>,
    variables: BTreeMap<String, String>,
    flags: BTreeMap<String, String>,
}

impl<'a> Rerun<'a> {
    pub(super) fn new(report: &'a Report, transport: &str, bytes: u64, known: &'a Flags) -> Self {
        let mpi = report.mpi.as_ref();
        let mut flags = report.options.clone();
        flags.retain(|flag, value| known.defaults.get(flag) != Some(value));
        flags.extend(report.seed.map(|seed| ("seed".into(), seed.to_string())));
        flags.extend(mpi.map(|mpi| ("mpi-lib".into(), mpi.path.clone())));
        flags.extend([("size".into(), bytes.to_string()), ("perturb".into(), "0".into())]);
        let variables = mpi.map(|mpi| mpi.settings.clone()).unwrap_or_default();
        let mut rerun = Self { report, known, mpi, variables, flags };
        if mpi.is_none() {
            for flag in ["listen", "connect", "ranks"] {
                rerun.flags.extend(rerun.given(flag).map(|value| (flag.into(), value)));
            }
        }
        rerun.through(transport)
    }

    /// A flag's value on the command line that made the report.
    fn given(&self, flag: &str) -> Option<String> {
        let mut words = self.report.arguments.iter().flat_map(|word| word.splitn(2, '='));
        words.find(|word| word.strip_prefix("--") == Some(flag))?;
        words.next().map(String::from)
    }

    /// Leaves out the flags that the transport would refuse.
    fn through(mut self, transport: &str) -> Self {
        for (_, theirs) in self.known.by_transport.iter().filter(|(name, _)| *name != transport) {
            self.flags.retain(|flag, _| !theirs.contains(&flag.as_str()));
        }
        self.flags.insert("transport".into(), transport.into());
        self
    }

    pub(super) fn command(&self) -> String {
        let mut words = self.launch();
        if !self.variables.is_empty() {
            // Launchers differ in how they pass variables on, and all can start `env`.
            words.push("env".into());
            words.extend(
                self.variables.iter().map(|(name, value)| format!("{name}={}", quote(value))),
            );
        }
        let program = self.report.arguments.first().map_or("busmark", String::as_str);
        words.extend([quote(program), "pipe".into()]);
        words.extend(self.flags.iter().map(|(flag, value)| format!("--{flag} {}", quote(value))));
        words.join(" ")
    }

    fn launch(&self) -> Vec<String> {
        let Some(mpi) = self.mpi else { return Vec::new() };
        let (launcher, hosts_flag) = match mpi.launcher.as_str() {
            "slurm" => ("srun -n", "--nodelist"),
            "hydra" => ("mpiexec -n", "-hosts"),
            _ => ("mpirun -np", "--host"),
        };
        let hosts: Vec<_> = self.report.ranks.iter().map(|rank| rank.host.as_str()).collect();
        let mut words = vec![format!("{launcher} {}", hosts.len())];
        if hosts.iter().any(|host| *host != hosts[0]) {
            words.extend([hosts_flag.into(), quote(&hosts.join(","))]);
        }
        words
    }

    pub(super) fn experiments(&self, kinds: &[FaultKind]) -> Vec<Experiment> {
        let is = |flag: &str, value: &str| self.flags.get(flag).is_some_and(|given| given == value);
        let experiment = |rerun: Self, purpose: &str| Experiment {
            command: rerun.command(),
            purpose: purpose.into(),
        };
        let looks_cached =
            kinds.iter().any(|kind| [FaultKind::Missing, FaultKind::Stale].contains(kind));
        let reusing = |cache: &str| {
            let mut reusing = self.clone();
            reusing.flags.insert("buffers".into(), "reuse".into());
            let purpose = format!("never freeing the buffers; if that is clean, {cache} is stale");
            (looks_cached && !is("buffers", "reuse")).then(|| experiment(reusing, &purpose))
        };
        if is("transport", "shm") && self.flags.contains_key("memory") {
            let mut on_host = self.clone();
            on_host.flags.remove("memory");
            let purpose = "in host memory; if that is clean, the GPUs or their driver are at fault";
            let caching = reusing("a cache of other processes' GPU memory");
            return caching.into_iter().chain([experiment(on_host, purpose)]).collect();
        }
        let Some(mpi) = self.mpi.filter(|_| is("transport", "mpi")) else {
            let on_one_host = self.report.ranks.windows(2).all(|two| two[0].host == two[1].host);
            let other = match (is("transport", "tcp"), self.mpi.is_some()) {
                (false, _) => "tcp",
                (true, true) => "mpi",
                (true, false) if on_one_host => "shm",
                (true, false) => return vec![self.on_loopback()],
            };
            let purpose =
                "with another transport; if it is clean, the path is at fault, not the memory";
            return vec![experiment(self.clone().through(other), purpose)];
        };
        let purpose = "with another MPI transport; if it is clean, the one in use is at fault";
        let mut experiments = vec![experiment(self.clone().on_another_mpi_transport(mpi), purpose)];
        experiments.extend(reusing("a registration cache"));
        experiments
    }

    fn on_loopback(&self) -> Experiment {
        let mut alone = self.clone();
        alone.flags.retain(|flag, _| !["listen", "connect"].contains(&flag.as_str()));
        let purpose =
            "on each host by itself; if both are clean, the network between them is at fault";
        Experiment { command: alone.command(), purpose: purpose.into() }
    }

    fn on_another_mpi_transport(mut self, mpi: &MpiLibrary) -> Self {
        let is =
            |name: &str, test: fn(&str) -> bool| mpi.settings.get(name).is_some_and(|v| test(v));
        let only_tcp = |list: &str| list.split(',').all(|name| ["self", "tcp"].contains(&name));
        let changes: &[(&str, &str)] = if mpi.abi == "openmpi" || mpi.version.contains("Open MPI") {
            match is("OMPI_MCA_pml", |pml| pml == "ob1") && is("OMPI_MCA_btl", only_tcp) {
                true => &[
                    ("OMPI_MCA_pml", "ucx"),
                    ("OMPI_MCA_pml_ucx_tls", "any"),
                    ("OMPI_MCA_pml_ucx_devices", "any"),
                ],
                false => &[("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,tcp")],
            }
        } else if is("UCX_TLS", only_tcp) || is("FI_PROVIDER", only_tcp) {
            &[("UCX_TLS", "all"), ("FI_PROVIDER", "^tcp"), ("MPIR_CVAR_NOLOCAL", "0")]
        } else {
            &[("UCX_TLS", "self,tcp"), ("FI_PROVIDER", "tcp"), ("MPIR_CVAR_NOLOCAL", "1")]
        };
        self.variables.extend(changes.iter().map(|&(name, value)| (name.into(), value.into())));
        self
    }
}

/// One word for a shell.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+.,:/@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
