//! The flags that choose NICs and set up their connections.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use clap::{ValueEnum, value_parser};

use super::value_name;
use crate::error::Error;
use crate::units::{format_size, parse_size};

/// The longest message that InfiniBand defines.
const MAX_CHUNK_BYTES: u64 = 1 << 31;

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "rdma")]
#[command(next_help_heading = "RDMA")]
pub(crate) struct NicOptions {
    /// Use only the NICs with these names, such as 'mlx5_[0-3],mlx5_8', or all but some, such as
    /// ^mlx5_4. Those that remain are numbered from 0
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub nics: Vec<String>,

    /// The port of each NIC, from 1 [default: its first active one]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    pub nic_port: Option<u8>,

    /// The entry of each port's GID table [default: on RoCE, the most routable]
    #[arg(long, value_name = "N")]
    pub gid_index: Option<u8>,

    /// Choose each port's GID among its addresses in this subnet, such as 10.1.0.0/16
    #[arg(long, value_name = "CIDR", value_parser = Subnet::parse, conflicts_with = "gid_index")]
    pub gid_subnet: Option<Subnet>,

    /// On RoCE, choose each port's GID among those of this version
    #[arg(long, value_name = "1|2", value_parser = value_parser!(u8).range(1..=2), conflicts_with = "gid_index")]
    pub roce_version: Option<u8>,

    /// On RoCE, choose each port's GID among its IPv6 addresses
    #[arg(long, conflicts_with = "gid_index")]
    pub gid_ipv6: bool,

    /// The partition, by its key, such as 0x8001 [default: each port's first full membership]
    #[arg(long, value_name = "KEY", value_parser = parse_pkey)]
    pub pkey: Option<u16>,

    /// A packet is sent again after 4.096 µs x 2^N, up to 7 times; 1 to 31 [default: the most that
    /// fits in --timeout, up to 20]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=31))]
    pub ack_timeout: Option<u8>,

    /// The bytes in one RDMA request [default: 1M]
    #[arg(long, value_name = "SIZE", value_parser = parse_chunk)]
    pub nic_chunk: Option<u64>,

    /// The payload of a packet: 256, 512, 1K, 2K or 4K [default: the most that both ports take]
    #[arg(long, value_name = "SIZE", value_parser = NicOptions::parse_mtu)]
    pub mtu: Option<u32>,

    /// The packets' service level, 0 to 15 [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..=15))]
    pub service_level: Option<u8>,

    /// The packets' traffic class, 0 to 255; on RoCE v2, four times the DSCP plus ECN [default: 0]
    #[arg(long, value_name = "N")]
    pub traffic_class: Option<u8>,

    /// Whether PCIe may reorder the NIC's accesses to memory [default: on, if libibverbs has it]
    #[arg(long, value_enum, value_name = "SWITCH", ignore_case = true)]
    pub relaxed_ordering: Option<Switch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Switch {
    On,
    Off,
}

/// The addresses that start with the same bits as this one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Subnet {
    address: IpAddr,
    bits: u32,
}

impl Subnet {
    fn parse(text: &str) -> Result<Self, String> {
        let read = |(address, bits): (&str, &str)| {
            Some(Self { address: address.parse().ok()?, bits: bits.parse().ok()? })
        };
        let subnet = text.split_once('/').and_then(read).filter(|it| it.bits <= it.width());
        subnet.ok_or_else(|| "a subnet is an address and a length, such as 10.1.0.0/16".into())
    }

    fn width(self) -> u32 {
        if self.address.is_ipv4() { 32 } else { 128 }
    }

    /// A GID holds an IPv4 address in its mapped form.
    pub(crate) fn contains(self, gid: Ipv6Addr) -> bool {
        let own = match self.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        (own.to_bits() ^ gid.to_bits()).leading_zeros() >= 128 - self.width() + self.bits
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.bits)
    }
}

fn parse_pkey(text: &str) -> Result<u16, String> {
    let key =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u16::from_str_radix(hex, 16));
    let key = key.ok().filter(|key| key & 0x7fff != 0);
    key.ok_or_else(|| "a partition key is from 0x0001 to 0xffff, and not 0x8000".into())
}

fn parse_chunk(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    let limits = || format!("a request holds from 1 byte to {}", format_size(MAX_CHUNK_BYTES));
    (1..=MAX_CHUNK_BYTES).contains(&bytes).then_some(bytes).ok_or_else(limits)
}

impl NicOptions {
    pub(crate) fn parse_mtu(text: &str) -> Result<u32, String> {
        match parse_size(text)? {
            bytes @ (256 | 512 | 1024 | 2048 | 4096) => Ok(bytes as u32),
            _ => Err("an MTU is 256, 512, 1024, 2048 or 4096 bytes".into()),
        }
    }

    fn flags(&self) -> impl Iterator<Item = (&'static str, String)> {
        let number = |number: Option<u8>| number.map(|number| number.to_string());
        let flags = [
            ("--nics", (!self.nics.is_empty()).then(|| self.nics.join(","))),
            ("--nic-port", number(self.nic_port)),
            ("--gid-index", number(self.gid_index)),
            ("--gid-subnet", self.gid_subnet.map(|subnet| subnet.to_string())),
            ("--roce-version", number(self.roce_version)),
            ("--gid-ipv6", self.gid_ipv6.then(|| "true".into())),
            ("--pkey", self.pkey.map(|key| format!("{key:#06x}"))),
            ("--ack-timeout", number(self.ack_timeout)),
            ("--nic-chunk", self.nic_chunk.map(|bytes| bytes.to_string())),
            ("--mtu", self.mtu.map(|bytes| bytes.to_string())),
            ("--service-level", number(self.service_level)),
            ("--traffic-class", number(self.traffic_class)),
            ("--relaxed-ordering", self.relaxed_ordering.map(value_name)),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some((flag, value?)))
    }

    /// The first flag that was given, with its dashes.
    pub(crate) fn given(&self) -> Option<&'static str> {
        self.flags().next().map(|(flag, _)| flag)
    }

    pub(crate) fn check_take_effect(&self, are_nics_used: bool) -> Result<(), Error> {
        let refuse = |flag| {
            Error::input(format!("{flag} would have no effect: no transfer here uses a NIC"))
        };
        self.given().filter(|_| !are_nics_used).map(refuse).map_or(Ok(()), Err)
    }

    /// What was given, by its flag without the dashes, for the report.
    pub(crate) fn listing(&self) -> BTreeMap<String, String> {
        self.flags().map(|(flag, value)| (flag.trim_start_matches('-').into(), value)).collect()
    }
}
