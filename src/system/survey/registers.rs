//! The control registers in a PCIe function's configuration space.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const EXPRESS_CAPABILITY: u8 = 0x10;
const ACS_CAPABILITY: u16 = 0x0d;
const EXTENDED_SPACE: usize = 0x100;

/// The settings that bear on a transfer's rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Registers {
    pub max_payload_supported: u32,
    pub max_payload: u32,
    pub max_read_request: u32,
    pub relaxed_ordering: bool,
    /// Whether its link may enter L0s or L1.
    pub aspm: bool,
    /// The control word of access control services; 0 for a bridge that has none.
    pub acs_control: Option<u16>,
}

impl Registers {
    /// Request redirect, completion redirect and egress control.
    pub(crate) const ACS_REDIRECTS: u16 = 0x04 | 0x08 | 0x20;

    pub(crate) fn redirects_peer_traffic(&self) -> Option<bool> {
        Some(self.acs_control? & Self::ACS_REDIRECTS != 0)
    }

    /// `None` for the 64 bytes that an ordinary user gets, and for a function that is not PCIe.
    pub(super) fn parse(config: &[u8]) -> Option<Self> {
        let next = |&at: &usize| config.get(at + 1).map(|&next| usize::from(next & !3));
        let list = std::iter::successors(Some(usize::from(config.get(0x34)? & !3)), next);
        // A garbled list may run in a circle.
        let mut list = list.take(48).take_while(|&at| at >= 0x40);
        let express = list.find(|&at| config.get(at) == Some(&EXPRESS_CAPABILITY))?;
        let control = word(config, express + 8)?;
        Some(Self {
            max_payload_supported: 128 << (word(config, express + 4)? & 7),
            max_payload: 128 << (control >> 5 & 7),
            max_read_request: 128 << (control >> 12 & 7),
            relaxed_ordering: control & 0x10 != 0,
            aspm: word(config, express + 0x10)? & 3 != 0,
            acs_control: acs_control(config),
        })
    }
}

fn word(config: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_le_bytes([*config.get(at)?, *config.get(at + 1)?]))
}

fn acs_control(config: &[u8]) -> Option<u16> {
    let mut at = EXTENDED_SPACE;
    for _ in 0..config.len() / 8 {
        match word(config, at)? {
            ACS_CAPABILITY => return word(config, at + 6),
            0xffff => return None,
            _ => at = usize::from(word(config, at + 2)? >> 4 & !3),
        }
        if at < EXTENDED_SPACE {
            return Some(0);
        }
    }
    None
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn any_bytes_give_sizes_that_the_fields_can_hold(
        mut config in proptest::collection::vec(proptest::num::u8::ANY, 256..4096),
    ) {
        (config[0x34], config[0x40]) = (0x40, EXPRESS_CAPABILITY);
        let registers = Registers::parse(&config).unwrap();
        assert!((128..=16384).contains(&registers.max_payload));
        assert_eq!(Registers::parse(&config[..64]), None);
    }
}
