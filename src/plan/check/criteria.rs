//! Which paths a check covers, and what it holds them to.

use std::time::Duration;

use super::profile::Profile;
use crate::error::Error;
use crate::plan::fabric::Transport;
use crate::report::PathKind;
use crate::units::time_option;

/// What a node is held to, beyond its hardware's limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Criteria {
    pub profile: Profile,
    /// The name or the file that it came from.
    pub profile_name: Option<String>,
    pub expected_gpus: Option<usize>,
    /// It replaces the profile's `only` and `skip`.
    pub only: Vec<PathKind>,
    pub skip: Vec<PathKind>,
    /// Names of rules, of kinds and of paths.
    pub waive: Vec<String>,
    /// Whether a skipped path is a failure.
    pub strict: bool,
    /// Go through all paths again and again for this long.
    pub burn_in: Option<Duration>,
    /// Whether there are other ranks to send messages to.
    pub is_multi_rank: bool,
    /// Whether they are on other hosts, or are to be tested as if they were.
    pub has_fabric: bool,
    /// Whether several of those ranks have GPUs for a collective.
    pub has_gpu_nodes: bool,
    /// The NCCL or RCCL to load, if it was given.
    pub nccl_lib: Option<std::path::PathBuf>,
    /// What carries the fabric test, if it was given.
    pub transports: Vec<Transport>,
}

pub(crate) fn parse_kind(text: &str) -> Result<PathKind, String> {
    let named =
        PathKind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
    named.ok_or_else(|| format!("the kinds are {}", PathKind::ALL.map(PathKind::name).join(", ")))
}

/// In a list, `gpu` stands for every kind that uses one.
fn lists(kinds: &[PathKind], kind: PathKind) -> bool {
    kinds.contains(&kind) || kind.uses_gpu() && kinds.contains(&PathKind::Gpu)
}

impl Criteria {
    /// `profile` is a built-in name or a file, and `expected_gpus` replaces its count.
    pub(crate) fn new(profile: Option<&str>, expected_gpus: Option<usize>) -> Result<Self, Error> {
        let mut loaded = profile.map(Profile::load).transpose()?.unwrap_or_default();
        loaded.expect.gpus = expected_gpus.or(loaded.expect.gpus);
        let profile_name = profile.map(String::from);
        Ok(Self { profile: loaded, profile_name, expected_gpus, ..Self::default() })
    }

    /// What was given, by its flag without the dashes, for the report.
    pub(crate) fn options(&self) -> impl Iterator<Item = (String, String)> {
        let list = |names: Vec<String>| Some(names.join(",")).filter(|list| !list.is_empty());
        let kinds = |kinds: &[PathKind]| list(kinds.iter().map(|kind| kind.name()).collect());
        let options = [
            ("only", kinds(&self.only)),
            ("skip", kinds(&self.skip)),
            ("waive", list(self.waive.clone())),
            ("transport", list(self.transports.iter().map(|one| one.name()).collect())),
            ("nccl-lib", self.nccl_lib.as_ref().map(|path| path.display().to_string())),
            ("profile", self.profile_name.clone()),
            ("expect-gpus", self.expected_gpus.map(|count| count.to_string())),
            ("duration", self.burn_in.map(time_option)),
            ("strict", self.strict.then(|| "true".into())),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))
    }

    /// Whether there are paths of this kind that no node has by itself.
    pub(crate) fn is_between_ranks(&self, kind: PathKind) -> bool {
        kind == PathKind::Messages && self.is_multi_rank
            || kind == PathKind::Fabric && self.has_fabric
            || kind == PathKind::Collective && self.has_gpu_nodes
    }

    /// Whether such paths are to be measured.
    pub(crate) fn measures_between_ranks(&self, kind: PathKind) -> bool {
        self.is_between_ranks(kind) && self.leaves_out(kind).is_none()
    }

    /// Whether the NICs were left out by name, which also keeps the other kinds off them.
    pub(crate) fn skips_nics(&self) -> bool {
        self.skip.contains(&PathKind::Nic)
            || self.only.is_empty() && self.profile.skip.contains(&PathKind::Nic)
    }

    /// Why paths of this kind are not wanted, if they are not.
    pub(crate) fn leaves_out(&self, kind: PathKind) -> Option<&'static str> {
        if kind == PathKind::Gpu {
            // A GPU that cannot be measured matters as long as any of its paths does.
            let kinds = PathKind::ALL.into_iter().filter(|&one| one.uses_gpu() && one != kind);
            return kinds.map(|one| self.leaves_out(one)).min().flatten();
        }
        let Profile { only, skip, .. } = &self.profile;
        if lists(&self.skip, kind) {
            Some("left out by --skip")
        } else if kind == PathKind::GpuNic && self.skips_nics() {
            self.leaves_out(PathKind::Nic)
        } else if kind == PathKind::AllAtOnce && !skip.contains(&kind) {
            // It is made of the paths that are wanted.
            None
        } else if !self.only.is_empty() {
            (!lists(&self.only, kind)).then_some("left out by --only")
        } else {
            let is_left_out = lists(skip, kind) || !only.is_empty() && !lists(only, kind);
            is_left_out.then_some("left out by the profile")
        }
    }

    /// The kinds that were asked for by name.
    pub(crate) fn named_kinds(&self) -> impl Iterator<Item = PathKind> {
        let only = if self.only.is_empty() { &self.profile.only } else { &self.only };
        only.iter().copied().filter(|&kind| self.leaves_out(kind).is_none())
    }

    /// Whether a path of this kind must be there to measure.
    pub(crate) fn demands(&self, kind: PathKind) -> bool {
        self.named_kinds().any(|named| named == kind) || self.profile.floors.contains_key(&kind)
    }

    pub(crate) fn waivers(&self) -> impl Iterator<Item = &str> {
        self.waive.iter().chain(&self.profile.waive).map(|name| name.trim())
    }

    pub(crate) fn waives(&self, name: &str) -> bool {
        self.waivers().any(|waiver| waiver.eq_ignore_ascii_case(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use PathKind::*;

    fn wanted(criteria: &Criteria) -> Vec<PathKind> {
        PathKind::ALL.into_iter().filter(|&kind| criteria.leaves_out(kind).is_none()).collect()
    }

    #[test]
    fn flags_win_over_the_profile() {
        let mut criteria = Criteria::default();
        criteria.profile.skip = vec![Gpu, Messages, AllAtOnce];
        assert_eq!(wanted(&criteria), [HostMemory, HostToHost, Nic, Storage, Fabric]);
        criteria.only = vec![GpuMemory, Nic];
        assert_eq!(wanted(&criteria), [GpuMemory, Nic, Gpu]);
        criteria.skip = vec![GpuMemory];
        assert_eq!(wanted(&criteria), [Nic]);
    }
}
