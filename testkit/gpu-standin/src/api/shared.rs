//! The virtual memory calls, by which processes share an allocation. Each is a file in memory.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use super::{Out, export, put};
use crate::config::Vendor;
use crate::failure::{Code, Result, require};
use crate::machine::Machine;
use crate::memory::Origin;

const GRAIN: u64 = 2 << 20;
const DESCRIPTOR: i32 = 1;
const FABRIC: i32 = 8;

/// Its file ends with one more byte, the number of its GPU.
pub struct Shareable {
    file: File,
    bytes: u64,
    gpu: usize,
    handle_types: i32,
}

fn check_pod(machine: &Machine, handle_types: i32) -> Result {
    if handle_types & FABRIC == 0 || machine.model.config.pod {
        Ok(())
    } else {
        Err(Code::NotPermitted.into())
    }
}

fn add(machine: &mut Machine, file: std::io::Result<File>, handle_types: i32) -> Result<usize> {
    let read = |file: File| {
        let (bytes, mut gpu) = (file.metadata()?.len().saturating_sub(1), [0]);
        file.read_exact_at(&mut gpu, bytes)?;
        Ok(Shareable { file, bytes, gpu: gpu[0].into(), handle_types })
    };
    let shareable =
        file.and_then(read).map_err(|error| Code::InvalidValue.misuse(error.to_string()))?;
    Ok(machine.allocations.add(0, shareable))
}

export! { machine;
    cuMemGetAllocationGranularity | hipMemGetAllocationGranularity (out: Out<u64>, properties: &[i32; 8], _kind: i32) {
        machine.gpu(properties[3]).and_then(|_| put(out, GRAIN))
    }
    cuMemCreate | hipMemCreate (out: Out<usize>, bytes: u64, properties: &[i32; 8], flags: u64) {
        let [_, handle_types, location, device, ..] = *properties;
        require!(bytes > 0 && bytes.is_multiple_of(GRAIN) && location == 1 && flags == 0, InvalidValue, "the allocation is malformed");
        check_pod(machine, handle_types)?;
        // SAFETY: a new descriptor, which is ours.
        let file = unsafe { File::from_raw_fd(libc::memfd_create(c"gpu".as_ptr(), libc::MFD_CLOEXEC)) };
        let written = file.write_all_at(&[machine.gpu(device)? as u8], bytes);
        put(out, add(machine, written.map(|()| file), handle_types)?)
    }
    cuMemRelease | hipMemRelease (handle: usize) { machine.allocations.remove(0, handle) }
    cuMemExportToShareableHandle | hipMemExportToShareableHandle (out: *mut i32, handle: usize, kind: i32, _flags: u64) {
        let Shareable { file, handle_types, .. } = machine.allocations.get(0, handle)?;
        require!(*handle_types & kind != 0, InvalidValue, "it was not made for handles of type {kind}");
        let words = match kind {
            DESCRIPTOR => vec![file.try_clone().map_err(|_| Code::OutOfMemory)?.into_raw_fd()],
            _ => [std::process::id() as i32, file.as_raw_fd()].repeat(8),
        };
        // SAFETY: the caller has room for this type of handle.
        unsafe { out.cast::<u8>().copy_from(words.as_ptr().cast(), 4 * words.len()) };
        Ok(())
    }
    cuMemImportFromShareableHandle | hipMemImportFromShareableHandle (out: Out<usize>, key: *const [i32; 2], kind: i32) {
        check_pod(machine, kind)?;
        let is_pointer = machine.model.vendor == Vendor::Amd && machine.model.version < 70_100_000;
        // SAFETY: the caller gives what this type of handle takes.
        let file = unsafe {
            match kind {
                DESCRIPTOR => BorrowedFd::borrow_raw(if is_pointer { *key.cast() } else { key as i32 }).try_clone_to_owned().map(File::from),
                _ => {
                    let [process, file] = key.read_unaligned();
                    File::options().read(true).write(true).open(format!("/proc/{process}/fd/{file}"))
                }
            }
        };
        static FIRST: OnceLock<File> = OnceLock::new();
        let is_stale = machine.model.config.stale_imports;
        let file = file.and_then(|file| if is_stale { FIRST.get_or_init(|| file).try_clone() } else { Ok(file) });
        put(out, add(machine, file, 0)?)
    }
    cuMemAddressReserve | hipMemAddressReserve (out: Out<u64>, bytes: u64, _alignment: u64, _at: u64, _flags: u64) {
        put(out, machine.memory.reserve(bytes)?)
    }
    cuMemAddressFree | hipMemAddressFree (address: u64, _bytes: u64) {
        require!(machine.memory.granted.iter().all(|&(_, at)| at != address), InvalidValue, "{address:#x} is still mapped");
        Ok(())
    }
    cuMemMap | hipMemMap (address: u64, bytes: u64, offset: u64, handle: usize, _flags: u64) {
        let shareable = machine.allocations.get(0, handle)?;
        require!(offset == 0 && bytes == shareable.bytes, InvalidValue, "an allocation is mapped whole");
        machine.memory.map_shared(address, bytes, &shareable.file, shareable.gpu)
    }
    cuMemUnmap | hipMemUnmap (address: u64, _bytes: u64) {
        let origin = machine.memory.origin(address)?;
        require!(matches!(origin, Origin::Shared(_)), InvalidValue, "{address:#x} is no mapping");
        machine.memory.granted.retain(|&(_, at)| at != address);
        machine.memory.release(address, origin)
    }
    cuMemSetAccess | hipMemSetAccess (address: u64, _bytes: u64, access: &[i32; 3], count: usize) {
        require!(count == 1 && [access[0], access[2]] == [1, 3], InvalidValue, "only reading and writing by one GPU is modelled");
        let gpu = machine.gpu(access[1])?;
        machine.memory.origin(address)?;
        machine.memory.granted.insert((gpu, address));
        Ok(())
    }
}
