//! Where ranks meet that no launcher started.

use std::ffi::CStr;
use std::net::Ipv4Addr;

use super::variables::Variables;
use crate::error::Result;

/// Where rank 0 listens.
pub(super) fn address(variables: &Variables, rank: u32) -> Result<String> {
    let port = variables.number("TB_MASTER_PORT", 29500, 1..=u16::MAX.into())?;
    let host = match variables.text("TB_MASTER_ADDR") {
        Some(host) if host.contains(':') && !host.starts_with('[') => format!("[{host}]"),
        Some(host) => host.into(),
        None if rank > 0 => {
            return Err(variables.refusal("TB_MASTER_ADDR", "it must name the host of rank 0"));
        }
        None => {
            let absent = || variables.refusal("TB_MASTER_IFACE", "it has no IPv4 address");
            let found = variables.text("TB_MASTER_IFACE").map(interface_address);
            found.unwrap_or(Some(Ipv4Addr::UNSPECIFIED)).ok_or_else(absent)?.to_string()
        }
    };
    Ok(format!("{host}:{port}"))
}

fn interface_address(name: &str) -> Option<Ipv4Addr> {
    let mut list = std::ptr::null_mut();
    // SAFETY: the list is read only until it is freed, and an address of this family is a
    // `sockaddr_in`.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return None;
        }
        let found = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref())
            .filter(|entry| CStr::from_ptr(entry.ifa_name).to_bytes() == name.as_bytes())
            .filter(|e| {
                e.ifa_addr.as_ref().is_some_and(|a| i32::from(a.sa_family) == libc::AF_INET)
            })
            .map(|entry| entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned())
            .next();
        libc::freeifaddrs(list);
        found.map(|address| u32::from_be(address.sin_addr.s_addr).into())
    }
}
