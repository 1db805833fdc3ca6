//! The settings that steer an MPI library's choice of path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const MCA_PREFIX: &str = "OMPI_MCA_";
/// Open MPI's launcher passes its own bookkeeping as MCA variables too, so these are picked out.
const MCA_FRAMEWORKS: [&str; 12] = [
    "pml",
    "btl",
    "mtl",
    "bml",
    "smsc",
    "mpool",
    "rcache",
    "memory",
    "patcher",
    "accelerator",
    "opal",
    "mpi",
];
const PREFIXES: [&str; 8] =
    ["UCX_", "FI_", "PSM2_", "PSM3_", "MPIR_CVAR_", "MPICH_", "I_MPI_", "MV2_"];
/// Set by a launcher, for one rank or one job.
const BOOKKEEPING: [&str; 3] = ["_INTERFACE_HOSTNAME", "_oversubscribe", "I_MPI_INFO_"];

fn steers(name: &str) -> bool {
    let framework = name.strip_prefix(MCA_PREFIX).and_then(|rest| rest.split('_').next());
    let known = framework.is_some_and(|framework| MCA_FRAMEWORKS.contains(&framework))
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    known && !BOOKKEEPING.iter().any(|part| name.contains(part))
}

/// Open MPI's parameter files, weakest first.
pub(super) fn parameter_files(library: &str) -> Vec<PathBuf> {
    let site = match Path::new(library).ancestors().nth(2) {
        Some(prefix) if prefix.join("etc/openmpi-mca-params.conf").exists() => prefix.join("etc"),
        _ => "/etc/openmpi".into(),
    };
    let own = std::env::home_dir().map(|home| home.join(".openmpi/mca-params.conf"));
    [site.join("openmpi-mca-params.conf")].into_iter().chain(own).collect()
}

/// What the files say, overruled by the environment, where `--mca` also ends up.
pub(super) fn in_force(files: &[PathBuf]) -> BTreeMap<String, String> {
    let texts: Vec<_> =
        files.iter().filter_map(|file| std::fs::read_to_string(file).ok()).collect();
    let lines = texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once('='));
    let filed =
        lines.map(|(name, value)| (format!("{MCA_PREFIX}{}", name.trim()), value.trim().into()));
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    filed.chain(variables).filter(|(name, _)| steers(name)).collect()
}
