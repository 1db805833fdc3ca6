//! Which of a port's addresses to use. Their order differs from host to host, so an index that is
//! right on one may be wrong on the next.

use std::fmt;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

/// One entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    /// Whether its packets are UDP, which routers pass. InfiniBand's and RoCE v1's are not.
    pub is_roce_v2: bool,
}

impl Gid {
    /// The one most likely to reach another host.
    pub(super) fn best(table: impl Iterator<Item = Self>) -> Option<Self> {
        table.min_by_key(|gid| {
            let reach = match gid.address.to_ipv4_mapped() {
                Some(address) if address.is_link_local() => 2,
                Some(_) => 0,
                None if gid.address.is_unicast_link_local() => 3,
                None => 1,
            };
            (reach, !gid.is_roce_v2, gid.index)
        })
    }

    /// Two RoCE ports understand each other only if this is the same.
    pub(super) fn protocol(&self) -> &'static str {
        match (self.is_roce_v2, self.address.to_ipv4_mapped()) {
            (true, Some(_)) => "RoCE v2 over IPv4",
            (true, None) => "RoCE v2 over IPv6",
            (false, _) => "RoCE v1",
        }
    }

    pub(super) fn subnet(&self) -> u64 {
        (self.address.to_bits() >> 64) as u64
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GID {}, {}", self.index, self.address.to_canonical())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routable_addresses_come_first_and_then_roce_v2() {
        let addresses = ["fe80::1", "::ffff:169.254.0.9", "2001:db8::1", "::ffff:192.0.2.1"];
        let both = addresses.iter().flat_map(|address| [(address, false), (address, true)]);
        let gid = |(index, (address, is_roce_v2)): (u8, (&&str, bool))| Gid {
            index,
            address: address.parse().unwrap(),
            is_roce_v2,
        };
        let table: Vec<_> = (0..).zip(both).map(gid).collect();
        for length in 1..=table.len() {
            assert_eq!(Gid::best(table[..length].iter().copied()), Some(table[length - 1]));
        }
        assert_eq!(Gid::best(std::iter::empty()), None);
    }
}
