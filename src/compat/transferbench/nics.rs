//! The variables that choose NICs and set up their connections.

use regex_lite::Regex;

use super::options::WORD_BYTES;
use super::variables::Variables;
use crate::backends::verbs;
use crate::error::Result;
use crate::plan::{NicOptions, Switch};
use crate::system::System;

/// Those that [`options`] reads.
pub(super) const VARIABLES: [&str; 8] = [
    "IP_ADDRESS_FAMILY",
    "ROCE_VERSION",
    "IB_GID_INDEX",
    "IB_PORT_NUMBER",
    "NIC_CHUNK_BYTES",
    "NIC_RELAX_ORDER",
    "NIC_SERVICE_LEVEL",
    "NIC_TRAFFIC_CLASS",
];

/// What is not set is left to the NIC executor.
pub(super) fn options(variables: &Variables) -> Result<NicOptions> {
    let byte =
        |name, allowed| variables.given(name, allowed).map(|value| value.map(|value| value as u8));
    let chunk = variables.given("NIC_CHUNK_BYTES", WORD_BYTES..=1 << 31)?;
    let is_whole = chunk.is_none_or(|bytes| bytes.is_multiple_of(WORD_BYTES));
    variables.require(is_whole, "NIC_CHUNK_BYTES", "it must be a multiple of 4")?;
    let ordering =
        if variables.switch("NIC_RELAX_ORDER", true)? { Switch::On } else { Switch::Off };
    let gid_index = match variables.integer("IB_GID_INDEX", -1)? {
        -1 => None,
        _ => byte("IB_GID_INDEX", 0..=255)?,
    };
    // Without them a port takes its most routable address, which their defaults would be.
    let (version, family) = match gid_index {
        Some(_) => (None, None),
        None => (byte("ROCE_VERSION", 1..=2)?, byte("IP_ADDRESS_FAMILY", 4..=6)?),
    };
    variables.require(family != Some(5), "IP_ADDRESS_FAMILY", "it must be 4 or 6")?;
    Ok(NicOptions {
        gid_index,
        roce_version: version.filter(|&version| version != 2),
        gid_ipv6: family == Some(6),
        nic_port: byte("IB_PORT_NUMBER", 1..=255)?,
        nic_chunk: chunk.map(u64::from),
        service_level: byte("NIC_SERVICE_LEVEL", 0..=15)?,
        traffic_class: byte("NIC_TRAFFIC_CLASS", 0..=255)?,
        relaxed_ordering: variables.is_set("NIC_RELAX_ORDER").then_some(ordering),
        ..NicOptions::default()
    })
}

/// Leaves the snapshot the NICs that `TB_NIC_FILTER` matches, even if that is none.
pub(super) fn filtered(mut system: System, variables: &Variables) -> Result<System> {
    if let Some(filter) = variables.text("TB_NIC_FILTER") {
        let names = system.nics.iter().map(|nic| nic.name.as_str());
        let kept = matches(filter, names).map_err(|why| variables.refusal("TB_NIC_FILTER", why))?;
        verbs::keep_nics(&mut system, &kept);
    }
    Ok(system)
}

fn matches<'a>(filter: &str, names: impl Iterator<Item = &'a str>) -> Result<Vec<bool>, String> {
    let whole = Regex::new(filter).and_then(|_| Regex::new(&format!("^(?:{filter})$")));
    let invalid =
        |why| format!("it must be a regular expression, such as mlx5_[0-3]|mlx5_8: {why}");
    let whole = whole.map_err(invalid)?;
    Ok(names.map(|name| whole.is_match(name)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(filter: &str) -> Result<Vec<bool>, String> {
        matches(filter, ["mlx5_1", "mlx5_10", "rocep1s0"].into_iter())
    }

    #[test]
    fn a_filter_matches_whole_names() {
        for (filter, kept) in [
            ("mlx5_1", [true, false, false]),
            ("mlx5_(1|10)", [true, true, false]),
            (r"^mlx5_\d\d+$|roce.*", [false, true, true]),
            (r"\w+_[\d]{2}", [false, true, false]),
            ("5_1", [false; 3]),
        ] {
            assert_eq!(chosen(filter).unwrap(), kept, "{filter}");
        }
    }

    #[test]
    fn a_bad_or_huge_expression_is_refused() {
        for filter in ["mlx5_[", "a)(b", "(?!mlx5_1).*", "a{9999}{9999}"] {
            assert!(chosen(filter).is_err(), "{filter}");
        }
    }
}
