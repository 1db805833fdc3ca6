//! Which parts of a running MPI library carry its messages, as far as it shows that.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::fs;

use itertools::Itertools;
use libloading::os::unix as dl;

use super::library::{Library, address_of};

/// The start of Open MPI's `mca_base_component_t`, in version 2.1 of that interface.
#[repr(C)]
struct Component {
    interface_version: [i32; 3],
    project: [u8; 16],
    project_version: [i32; 3],
    framework: [u8; 32],
    framework_version: [i32; 3],
    name: [u8; 64],
}

impl Library {
    /// Its `component`, and the network `device`s that the process has open. Ask after `MPI_Init`.
    pub(crate) fn carriers(&self) -> BTreeMap<String, String> {
        let device = self
            .full_version()
            .lines()
            .find_map(|line| Some(line.strip_prefix("MPICH Device:")?.trim().to_owned()));
        let devices = Some(open_devices().iter().join(" or ")).filter(|names| !names.is_empty());
        let parts = [("component", open_mpi_components().or(device)), ("device", devices)];
        parts.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }
}

/// Such as `pml ob1 over btl tcp or vader`.
fn open_mpi_components() -> Option<String> {
    let process = dl::Library::this();
    // SAFETY: every release exports the selected component under this name.
    let pml = unsafe { name_at(address_of(&process, "mca_pml_base_selected_component")?, "pml") }?;
    let below = match pml.as_str() {
        "cm" => address_of(&process, "ompi_mtl_base_selected_component").and_then(|pointer| {
            // SAFETY: this one is a pointer to the component, or null.
            Some(format!("mtl {}", unsafe { name_at(*(pointer as *const usize), "mtl") }?))
        }),
        "ob1" => Some(loaded_btls().iter().join(" or "))
            .filter(|names| !names.is_empty())
            .map(|names| format!("btl {names}")),
        _ => None,
    };
    Some(format!("pml {pml}{}", below.map(|below| format!(" over {below}")).unwrap_or_default()))
}

/// `None` unless the component has the known layout, and belongs to `framework`.
///
/// # Safety
/// `address` is null or that of a component.
unsafe fn name_at(address: usize, framework: &str) -> Option<String> {
    // SAFETY: the caller vouches for it, and no version of a component is shorter than this.
    let component = unsafe { (address as *const Component).as_ref() }?;
    let text =
        |bytes: &[u8]| Some(CStr::from_bytes_until_nul(bytes).ok()?.to_string_lossy().into_owned());
    (text(&component.framework)? == framework).then(|| text(&component.name))?
}

/// Open MPI unloads the components that it has no use for. One that is built in does not show, and
/// so `self` must, or the list would not be whole.
fn loaded_btls() -> BTreeSet<String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let name = |line: &str| Some(line.rsplit_once("/mca_btl_")?.1.strip_suffix(".so")?.to_owned());
    let mut names: BTreeSet<_> = maps.lines().filter_map(name).collect();
    if names.remove("self") { names } else { BTreeSet::new() }
}

/// The RDMA, Slingshot and Omni-Path devices among the open files.
fn open_devices() -> BTreeSet<String> {
    let files = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let name = |file: fs::DirEntry| {
        let target = fs::read_link(file.path()).ok()?;
        let device = target.to_str()?.strip_prefix("/dev/")?;
        match device.strip_prefix("infiniband/") {
            Some(verbs) => {
                fs::read_to_string(format!("/sys/class/infiniband_verbs/{verbs}/ibdev")).ok()
            }
            None => {
                (device.starts_with("cxi") || device.starts_with("hfi1")).then(|| device.into())
            }
        }
    };
    files.filter_map(name).map(|name| name.trim().to_owned()).collect()
}
