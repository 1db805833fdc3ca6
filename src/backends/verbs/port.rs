//! A NIC's active port, and the path from it to another.

use std::ffi::c_uint;
use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use super::abi::*;
use super::device::Device;
use super::gid::Gid;
use super::library::succeeded;
use super::pkey::Pkey;
use super::queues::{Capacity, CompletionQueue, Ece, QueuePair, RETRIES};
use crate::error::{Error, Result};
use crate::flag::{GID_INDEX, GID_KIND, NIC_PORT, NICS, PKEY};
use crate::plan::NicOptions;
use crate::system::Sysroot;

const PORT_STATES: [&str; 4] = [
    "in no state",
    "DOWN: it has no link",
    "in state INIT: it has a link, but no subnet manager has set it up",
    "in state ARMED: its subnet manager has not finished",
];

/// Gives a silent peer up after 2 s, for a caller that has no timeout to go by.
const DEFAULT_ACK_TIMEOUT: u8 = 16;

pub(crate) struct Port {
    pub(super) device: &'static Device,
    pub(super) number: u8,
    pub(super) options: NicOptions,
    pub address: PortAddress,
    ack_timeout: u8,
}

/// What the other end must know of a port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PortAddress {
    /// Such as `mlx5_0:1`.
    pub name: String,
    is_ethernet: bool,
    needs_global_route: bool,
    lid: u16,
    pub(super) gid: Gid,
    pub(super) pkey: Pkey,
    ece: Option<Ece>,
    pub(super) mtu_bytes: u32,
    pub max_message_bytes: u32,
    /// The reads that one of its queue pairs answers at a time.
    pub(super) reads_answered: u8,
    /// Random, so that a late packet of an earlier connection is not taken for one of ours.
    pub(super) first_sequence_number: u32,
}

/// The way from one port to another.
pub(crate) struct Path {
    pub(super) route: ibv_ah_attr,
    mtu_bytes: u32,
    /// An acknowledgement may take 4.096 µs times 2 to this power.
    pub(super) ack_timeout: u8,
    /// After this, connecting is not tried again.
    pub(super) connect_deadline: Instant,
    pub(super) from: PortAddress,
    pub(super) to: PortAddress,
}

impl Port {
    /// The port that the options name, or else the NIC's first active one.
    pub(crate) fn open(nic: &str, options: &NicOptions) -> Result<Self> {
        let device = Device::named(nic)?;
        let (number, attributes) = choose_port(device, options.nic_port)?;
        let is_ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
        let name = format!("{nic}:{number}");
        let gid = choose_gid(device, number, &attributes, options)?;
        let most = 256 << (attributes.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096) - IBV_MTU_256);
        if let Some(bytes) = options.mtu.filter(|&bytes| bytes > most) {
            return Err(Error::input(format!("--mtu {bytes}: the active MTU of {name} is {most}")));
        }
        let address = PortAddress {
            name,
            is_ethernet,
            // These options act only on a global route's header.
            needs_global_route: is_ethernet
                || attributes.flags & IBV_QPF_GRH_REQUIRED != 0
                || options.gid_index.or(options.traffic_class).is_some()
                || options.gid_subnet.is_some(),
            lid: attributes.lid,
            gid,
            pkey: choose_pkey(device, number, attributes.pkey_tbl_len, options.pkey)?,
            ece: None,
            mtu_bytes: options.mtu.unwrap_or(most),
            max_message_bytes: attributes.max_msg_sz,
            reads_answered: device.limits.max_qp_rd_atom.clamp(0, 255) as u8,
            first_sequence_number: fastrand::u32(..1 << 24),
        };
        let ack_timeout = options.ack_timeout.unwrap_or(DEFAULT_ACK_TIMEOUT);
        let mut port = Self { device, number, options: options.clone(), address, ack_timeout };
        // Only a queue pair can be asked. If none can be made, the first real one tells why.
        let trial = CompletionQueue::new(&port, 2)
            .and_then(|completions| QueuePair::new(&port, &completions, Capacity::default()));
        port.address.ece = trial.ok().and_then(|pair| pair.ece());
        Ok(port)
    }

    /// Waits for acknowledgements as long as `timeout` allows, unless the options say how long.
    pub(crate) fn within(self, timeout: Duration) -> Self {
        // A NIC may take twice the time that it is given.
        let fitting = (10..=20).rev().find(|&exponent| 2 * patience(exponent) <= timeout);
        Self { ack_timeout: self.options.ack_timeout.or(fitting).unwrap_or(10), ..self }
    }

    pub(crate) fn path_to(&self, peer: &PortAddress) -> Result<Path> {
        let path = self.address.path_to(peer, self.number, &self.options)?;
        let connect_deadline = Instant::now() + patience(self.ack_timeout.max(DEFAULT_ACK_TIMEOUT));
        Ok(Path { ack_timeout: self.ack_timeout, connect_deadline, ..path })
    }
}

impl PortAddress {
    fn protocol(&self) -> &'static str {
        if self.is_ethernet { self.gid.protocol() } else { "InfiniBand" }
    }

    fn path_to(&self, peer: &Self, port: u8, options: &NicOptions) -> Result<Path> {
        if self.protocol() != peer.protocol() {
            let [here, there] = [self, peer]
                .map(|end| format!("{} speaks {} ({})", end.name, end.protocol(), end.gid));
            return Err(Error::failed(format!(
                "{here} and {there}; choose a matching pair with {NICS}, {NIC_PORT} or {GID_INDEX}"
            )));
        }
        if let Some(why) = self.pkey.conflict_with(peer.pkey) {
            return Err(Error::failed(format!(
                "{} has the partition key {} and {} has {}, so {why}; choose another with {PKEY}",
                self.name, self.pkey, peer.name, peer.pkey
            )));
        }
        let mut route = ibv_ah_attr::zeroed();
        (route.dlid, route.port_num) = (peer.lid, port);
        route.sl = options.service_level.unwrap_or(0);
        let leaves_subnet = self.gid.subnet() != peer.gid.subnet();
        if self.needs_global_route || peer.needs_global_route || leaves_subnet {
            route.is_global = 1;
            route.grh.dgid = bytemuck::cast(peer.gid.address.octets());
            (route.grh.sgid_index, route.grh.hop_limit) = (self.gid.index, u8::MAX);
            route.grh.traffic_class = options.traffic_class.unwrap_or(0);
        }
        let mtu_bytes = self.mtu_bytes.min(peer.mtu_bytes).max(256);
        Ok(Path {
            route,
            mtu_bytes,
            ack_timeout: DEFAULT_ACK_TIMEOUT,
            connect_deadline: Instant::now(),
            from: self.clone(),
            to: peer.clone(),
        })
    }
}

impl Path {
    /// As `enum ibv_mtu` has it.
    pub(super) fn mtu(&self) -> c_uint {
        IBV_MTU_256 + (self.mtu_bytes / 256).ilog2()
    }

    /// The options are a vendor's own, so they are used only where both ends offer the same.
    pub(super) fn ece(&self) -> Option<Ece> {
        self.from.ece.filter(|_| self.from.ece == self.to.ece)
    }

    /// For a caller that connects many paths within one timeout.
    pub(super) fn retried_until(self, connect_deadline: Instant) -> Self {
        Self { connect_deadline, ..self }
    }

    /// An end of it, with the address that is used.
    pub(super) fn describe(&self, end: &PortAddress) -> String {
        match self.route.is_global {
            0 => format!("{} (LID {})", end.name, end.lid),
            _ => format!("{} ({})", end.name, end.gid),
        }
    }

    /// The longest request that both ports take.
    pub(crate) fn max_message_bytes(&self) -> u64 {
        self.from.max_message_bytes.min(self.to.max_message_bytes).into()
    }

    /// What it was set to, for the report.
    pub(crate) fn mtu_bytes(&self) -> u32 {
        self.mtu_bytes
    }

    pub(crate) fn details(&self) -> Vec<(&'static str, String)> {
        let mut details = vec![
            ("nic", self.describe(&self.from)),
            ("peer-nic", self.describe(&self.to)),
            ("protocol", self.from.protocol().into()),
            ("mtu", self.mtu_bytes.to_string()),
            ("pkey", self.from.pkey.to_string()),
            ("service-level", self.route.sl.to_string()),
            ("traffic-class", self.route.grh.traffic_class.to_string()),
            ("ack-timeout", self.ack_timeout.to_string()),
        ];
        details.extend(self.ece().map(|ece| ("ece", format!("{:#x}", ece.options))));
        details
    }
}

/// How long a silent peer is tried.
fn patience(ack_timeout: u8) -> Duration {
    Duration::from_nanos(4096 << ack_timeout) * (u32::from(RETRIES) + 1)
}

fn choose_gid(
    device: &Device,
    port: u8,
    attributes: &ibv_port_attr,
    options: &NicOptions,
) -> Result<Gid> {
    let (name, entries) = (&device.name, attributes.gid_tbl_len.clamp(0, 256) as usize);
    let table = || (0..=u8::MAX).take(entries).filter_map(|at| read_gid(device, port, at));
    let lacks = |flag: &dyn std::fmt::Display, what: String| {
        let known: Vec<_> = table().map(|gid| gid.to_string()).collect();
        let known = if known.is_empty() { "none".into() } else { known.join("; ") };
        Error::input(format!("{flag}: {name}:{port} has no GID {what}; it has {known}"))
    };
    let without =
        || Error::failed(format!("{name}:{port} has no GID; give its interface an IP address"));
    let is_roce = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    let is_wanted = |gid: &Gid| {
        let has_version =
            options.roce_version.is_none_or(|version| gid.is_roce_v2 == (version == 2));
        !is_roce || has_version && !(options.gid_ipv6 && gid.address.to_ipv4_mapped().is_some())
    };
    if table().next().is_some() && !table().any(|gid| is_wanted(&gid)) {
        return Err(lacks(&GID_KIND, "of that kind".into()));
    }
    let table = || table().filter(is_wanted);
    match (options.gid_index, options.gid_subnet) {
        (Some(index), _) => {
            read_gid(device, port, index).ok_or_else(|| lacks(&GID_INDEX, index.to_string()))
        }
        (_, Some(subnet)) => Gid::best(table().filter(|gid| subnet.contains(gid.address)))
            .ok_or_else(|| lacks(&"--gid-subnet", format!("in {subnet}"))),
        _ if is_roce => Gid::best(table()).ok_or_else(without),
        _ => table().next().ok_or_else(without),
    }
}

fn choose_pkey(device: &Device, port: u8, entries: u16, wanted: Option<u16>) -> Result<Pkey> {
    let read = |index: u16| {
        let mut value = 0;
        // SAFETY: an open context; it writes one key.
        let code = unsafe {
            (device.verbs.ibv_query_pkey)(device.context, port, index.into(), &mut value)
        };
        Some(Pkey { index, value: u16::from_be(value) })
            .filter(|key| code == 0 && key.partition() != 0)
    };
    let table = || (0..entries).filter_map(read);
    match (Pkey::best(table(), wanted), wanted) {
        (None, Some(value)) => {
            let known: Vec<_> = table().map(|key| key.to_string()).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            let why = format!("{}:{port} is not in that partition; it has {known}", device.name);
            Err(Error::input(format!("{PKEY} {value:#06x}: {why}")))
        }
        (best, _) => Ok(best.unwrap_or(Pkey::DEFAULT)),
    }
}

fn choose_port(device: &Device, wanted: Option<u8>) -> Result<(u8, ibv_port_attr)> {
    let (name, count) = (&device.name, device.limits.phys_port_cnt);
    if let Some(number) = wanted.filter(|&number| number > count) {
        return Err(Error::input(format!(
            "{NIC_PORT} {number}: the last port of {name} is {count}"
        )));
    }
    let mut states = Vec::new();
    for number in wanted.map_or(1..=count, |number| number..=number) {
        let mut attributes = ibv_port_attr::zeroed();
        // SAFETY: an open context; it writes one struct.
        let code =
            unsafe { (device.verbs.ibv_query_port)(device.context, number, &mut attributes) };
        let state = match succeeded(code) {
            Ok(()) if attributes.state == IBV_PORT_ACTIVE => return Ok((number, attributes)),
            Ok(()) => (*PORT_STATES.get(attributes.state as usize).unwrap_or(&"not active")).into(),
            Err(error) => format!("unreadable: {error}"),
        };
        states.push(format!("port {number} is {state}"));
    }
    Err(Error::failed(format!("{name} cannot carry traffic: {}", states.join("; "))))
}

/// `None` for an empty entry, or one of another network namespace.
fn read_gid(device: &Device, port: u8, index: u8) -> Option<Gid> {
    let mut raw = [0u64; 2];
    // SAFETY: an open context; it writes one GID.
    let code =
        unsafe { (device.verbs.ibv_query_gid)(device.context, port, index.into(), &mut raw) };
    let address = Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(raw));
    // Some drivers fill empty entries with the bare link-local prefix.
    if code != 0 || address.is_unspecified() || address.to_bits() == 0xfe80 << 112 {
        return None;
    }
    let file =
        format!("/sys/class/infiniband/{}/ports/{port}/gid_attrs/types/{index}", device.name);
    let is_roce_v2 = Sysroot::live().text(&file).is_some_and(|kind| kind.contains("v2"));
    Some(Gid { index, address, is_roce_v2 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(is_ethernet: bool, address: &str, mtu_bytes: u32) -> PortAddress {
        PortAddress {
            name: "mlx5_0:1".into(),
            is_ethernet,
            needs_global_route: is_ethernet,
            lid: 7,
            gid: Gid { index: 3, address: address.parse().unwrap(), is_roce_v2: is_ethernet },
            pkey: Pkey::DEFAULT,
            ece: None,
            mtu_bytes,
            max_message_bytes: 1 << 30,
            reads_answered: 16,
            first_sequence_number: 0,
        }
    }

    #[test]
    fn infiniband_goes_by_lid_within_a_subnet_and_by_gid_beyond() {
        let options = NicOptions { service_level: Some(5), ..NicOptions::default() };
        let here = port(false, "fe80::1", 4096);
        let near = here.path_to(&port(false, "fe80::2", 2048), 1, &options).unwrap();
        assert_eq!((near.route.is_global, near.route.dlid, near.route.sl), (0, 7, 5));
        assert!(near.details().contains(&("mtu", "2048".into())));
        let far = here.path_to(&port(false, "fec0:0:0:1::2", 4096), 1, &options).unwrap();
        assert_eq!((far.route.is_global, far.route.grh.sgid_index), (1, 3));
        assert_eq!([near.mtu(), far.mtu()], [IBV_MTU_4096 - 1, IBV_MTU_4096]);
    }

    #[test]
    fn ports_that_speak_differently_are_refused() {
        let here = port(true, "::ffff:192.0.2.1", 1024);
        for (there, speaks) in [
            (port(false, "fe80::2", 1024), "InfiniBand"),
            (port(true, "2001:db8::2", 1024), "RoCE v2 over IPv6"),
        ] {
            let error = here.path_to(&there, 1, &NicOptions::default()).err().unwrap().to_string();
            assert!(error.contains("over IPv4 (GID 3, 192.0.2.1)") && error.contains(speaks));
        }
    }
}
