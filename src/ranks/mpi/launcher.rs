//! What started this process, as told by the environment.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::library::{Abi, Library};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Launcher {
    /// As the report spells it.
    pub name: &'static str,
    /// The ranks that it started.
    pub size: u32,
    /// The interface that its own MPI has, if it belongs to one.
    pub(super) abi: Option<Abi>,
    speaks_pmix: bool,
    speaks_pmi: bool,
}

const SLURM: &str = "slurm";
const OPEN_MPI_FILES: [&str; 1] = ["libmpi.so.40"];
const MPICH_FILES: [&str; 3] = ["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"];
const OTHER_FILES: [&str; 2] = ["libmpi.so", "libmpi_abi.so.1"];

impl Launcher {
    pub(in crate::ranks) fn detect() -> Option<Self> {
        Self::from_environment(&|name| std::env::var(name).ok())
    }

    fn from_environment(variable: &dyn Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| variable(name)?.parse::<u32>().ok();
        let speaks_pmix = variable("PMIX_RANK").is_some();
        let speaks_pmi =
            ["PMI_RANK", "I_MPI_PMI_LIBRARY"].iter().any(|name| variable(name).is_some());
        let launcher = |name, abi, size| Self { name, size, abi, speaks_pmix, speaks_pmi };
        if let Some(size) = number("OMPI_COMM_WORLD_SIZE") {
            return Some(launcher("openmpi", Some(Abi::OpenMpi), size));
        }
        // Inside an allocation, Hydra starts its helpers with srun.
        let is_hydra = variable("MPI_LOCALNRANKS").is_some();
        match number("SLURM_STEP_NUM_TASKS").filter(|_| !is_hydra) {
            // A lone task is most likely an interactive shell.
            Some(size) => (size > 1).then(|| launcher(SLURM, None, size)),
            None => number("PMI_SIZE").map(|size| launcher("hydra", Some(Abi::Mpich), size)),
        }
    }

    /// Whether Hydra started this process in its port mode, in which only MPI learns the size.
    pub(in crate::ranks) fn hides_size() -> bool {
        let is_set = |name| std::env::var_os(name).is_some();
        is_set("MPI_LOCALNRANKS") && !is_set("PMI_SIZE")
    }

    pub(super) fn is_slurm(&self) -> bool {
        self.name == SLURM
    }

    /// `None` under an `srun` whose plugin no library here fits. If the ranks cannot fall back on TCP,
    /// a library that might fit is given its chance.
    pub(in crate::ranks) fn with_usable_mpi(self, can_fall_back: bool) -> Option<Self> {
        static INSTALLED: OnceLock<Vec<Abi>> = OnceLock::new();
        if !self.is_slurm() {
            return Some(self);
        } else if !self.speaks_pmix && !self.speaks_pmi && can_fall_back {
            return None;
        }
        let found = || self.candidates().into_iter().filter_map(|path| Library::abi_at(&path));
        let installed = INSTALLED.get_or_init(|| found().collect());
        if !self.speaks_pmix && installed.iter().any(|&abi| abi != Abi::OpenMpi) {
            return Some(Self { abi: Some(Abi::Mpich), ..self });
        }
        // Open MPI aborts the process if it finds no plugin that it knows.
        let may_fit = self.speaks_pmix || self.speaks_pmi && !can_fall_back;
        (may_fit && !installed.is_empty()).then_some(self)
    }

    /// The libraries to try, best first: those installed beside the launcher, those of the library
    /// path folder by folder, and whatever the dynamic loader finds.
    pub(super) fn candidates(&self) -> Vec<PathBuf> {
        let names = match self.abi {
            Some(Abi::OpenMpi) => [&OPEN_MPI_FILES[..], &OTHER_FILES].concat(),
            Some(_) => [&MPICH_FILES[..], &OTHER_FILES].concat(),
            None if self.speaks_pmix => [&OPEN_MPI_FILES[..], &MPICH_FILES, &OTHER_FILES].concat(),
            None => [&MPICH_FILES[..], &OPEN_MPI_FILES, &OTHER_FILES].concat(),
        };
        let parent = format!("/proc/{}/exe", std::os::unix::process::parent_id());
        let parent = std::fs::read_link(parent).unwrap_or_default();
        // Slurm's own prefix says nothing of the MPI that the user has loaded.
        let beside =
            parent.ancestors().nth(2).filter(|_| !self.is_slurm()).map(|prefix| prefix.join("lib"));
        let library_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = beside.into_iter().chain(std::env::split_paths(&library_path));
        let files = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        files.filter(|path| path.exists()).chain(names.iter().map(PathBuf::from)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(variables: &str) -> Option<(&'static str, u32)> {
        let variable = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
        };
        Launcher::from_environment(&variable).map(|launcher| (launcher.name, launcher.size))
    }

    #[test]
    fn the_innermost_launcher_counts() {
        assert_eq!(detect("SLURM_STEP_NUM_TASKS=2 OMPI_COMM_WORLD_SIZE=8"), Some(("openmpi", 8)));
        assert_eq!(
            detect("SLURM_STEP_NUM_TASKS=2 MPI_LOCALNRANKS=4 PMI_SIZE=8"),
            Some(("hydra", 8))
        );
        assert_eq!(detect("SLURM_STEP_NUM_TASKS=4 PMI_SIZE=4"), Some(("slurm", 4)));
    }

    #[test]
    fn a_batch_script_or_a_shell_is_not_a_launch() {
        assert_eq!(detect("SLURM_NTASKS=16"), None);
        assert_eq!(detect("SLURM_STEP_NUM_TASKS=1 PMI_SIZE=1"), None);
    }
}
