//! What a check cannot measure, and what that does to its verdict.

use crate::judge::doctor::{Absence, absent_gpus};
use crate::plan::check::{Criteria, Path};
use crate::report::{PathKind, PathVerdict, Untested};
use crate::system::System;
use crate::system::survey::{PciDevice, Role, VISIBILITY_VARIABLES};

pub(super) const GPU_RUNTIME: &str = "GPU runtime";

fn failing(mut path: Path) -> Path {
    path.listing.verdict = PathVerdict::Fail;
    path
}

/// A path for each device of the `whole` host that is not among the `chosen` ones.
pub(crate) fn unreached_devices(whole: &System, chosen: &System) -> Vec<Path> {
    let gpu =
        |address: &str, why| Path::unmeasured(PathKind::Gpu, format!("GPU at {address}"), why);
    let absent = absent_gpus(whole).into_iter().map(|(address, absence)| match absence {
        Absence::Broken(why) => failing(gpu(&address, why)),
        Absence::Display => gpu(&address, "a display adapter".into()),
        Absence::Hidden(why) | Absence::NoRuntime(why) | Absence::Unknown(why) => {
            gpu(&address, why)
        }
    });
    let mut paths: Vec<_> = absent.collect();
    let left_out =
        whole.gpus.iter().filter(|gpu| chosen.gpus.iter().all(|c| c.ordinal != gpu.ordinal));
    paths.extend(left_out.map(|one| gpu(&one.pci_address, "left out by --gpus".into())));
    // A sandbox may hide the bus, and leave only the runtime's word for a broken driver.
    let is_told = paths.iter().any(|path| path.listing.verdict == PathVerdict::Fail);
    if let Some(fault) = whole.runtime_fault().filter(|_| !is_told) {
        paths.push(failing(Path::unmeasured(PathKind::Gpu, GPU_RUNTIME.into(), &fault.text)));
    }
    let nics = unreached_nics(whole, chosen).into_iter();
    paths.extend(nics.map(|(name, why)| Path::unmeasured(PathKind::Nic, name, why)));
    paths.into_iter().map(|path| Path { is_out_of_use: true, ..path }).collect()
}

fn unreached_nics(whole: &System, chosen: &System) -> Vec<(String, &'static str)> {
    let left_out = whole.nics.iter().filter(|nic| chosen.nics.iter().all(|c| c.name != nic.name));
    let mut nics: Vec<_> = left_out.map(|nic| (nic.name.clone(), "left out by --nics")).collect();
    let Some(survey) = &whole.survey else { return nics };
    let lacks_device = |device: &&PciDevice| {
        let is_at = |address: &Option<String>| address.as_ref() == Some(&device.address);
        device.role == Role::Nic
            && !device.virtual_function
            && !whole.nics.iter().any(|nic| nic.address_unknown || is_at(&nic.pci_address))
    };
    let bare = survey.pci.values().filter(lacks_device);
    nics.extend(bare.map(|nic| (format!("NIC at {}", nic.address), "it has no RDMA device here")));
    let slingshot = survey.slingshot_nics.iter().cloned();
    nics.extend(
        slingshot.map(|name| (name, "Slingshot has no verbs, and busmark no other driver")),
    );
    nics
}

/// The GPUs that a variable may hide where nothing else lists the host's.
fn unlisted_gpus(whole: &System) -> Option<Untested> {
    let survey = whole.survey.as_ref()?;
    let environment = survey.process.environment.as_ref()?;
    let variable = VISIBILITY_VARIABLES.into_iter().find(|name| environment.contains_key(*name))?;
    let is_on_bus = |address: &str| survey.device(address).is_some_and(|gpu| gpu.class.is_some());
    let is_bus_whole =
        survey.bus_readable && whole.gpus.iter().all(|gpu| is_on_bus(&gpu.pci_address));
    let has_nvml = survey.no_nvml_reason.is_none() && !survey.cards.is_empty();
    let why = format!("{variable} may hide some, and the PCI bus does not list them");
    (!is_bus_whole && !has_nvml).then(|| Untested::new("other GPUs", why))
}

/// Keeps the paths that the criteria want, and fails the floors that nothing can be held to.
/// Returns what no path stands for.
pub(crate) fn select(paths: &mut Vec<Path>, criteria: &Criteria, whole: &System) -> Vec<Untested> {
    let mut untested = Vec::new();
    for kind in PathKind::ALL {
        let exists =
            criteria.is_between_ranks(kind) || paths.iter().any(|path| path.listing.kind == kind);
        if let Some(why) = criteria.leaves_out(kind) {
            paths.retain(|path| path.listing.kind != kind);
            untested.extend(exists.then(|| Untested::new(kind.name(), why)));
        } else if !exists && kind != PathKind::Gpu && criteria.named_kinds().any(|one| one == kind)
        {
            untested.push(Untested::new(kind.name(), "this node has no such path"));
        }
    }
    for (&kind, floor) in &criteria.profile.floors {
        if criteria.leaves_out(kind).is_some()
            || criteria.is_between_ranks(kind)
            // One profile serves a node's own health check too.
            || kind == PathKind::Fabric
            || kind == PathKind::AllAtOnce && criteria.burn_in.is_some()
        {
            continue;
        }
        let mut of_kind: Vec<_> =
            paths.iter_mut().filter(|path| path.listing.kind == kind).collect();
        of_kind.iter_mut().for_each(|path| fail_if_floor_is_unmet(path));
        let why = format!("the profile has a floor of {floor} GB/s for it, but nothing to measure");
        if of_kind.is_empty() && criteria.profile.is_built_in {
            untested.push(Untested::new(kind.name(), why));
        } else if of_kind.iter().all(|path| path.is_out_of_use) {
            paths.push(failing(Path::unmeasured(kind, kind.name(), why)));
        }
    }
    untested.extend(unlisted_gpus(whole).filter(|_| criteria.leaves_out(PathKind::Gpu).is_none()));
    untested
}

/// For a path of a kind that the profile has a floor for.
pub(crate) fn fail_if_floor_is_unmet(path: &mut Path) {
    let listing = &mut path.listing;
    if path.test.is_none() && !path.is_out_of_use && listing.verdict == PathVerdict::Skipped {
        listing.verdict = PathVerdict::Fail;
        listing.cause.get_or_insert_default().push_str(", so the profile's floor cannot be met");
    }
}
