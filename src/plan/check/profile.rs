//! A site's own floors, and the hardware that it expects.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Path;
use crate::error::{Error, Result};
use crate::report::PathKind;
use crate::text::is_zero_width;

const MAX_FILE_BYTES: u64 = 1 << 20;
const BUILT_IN: [(&str, &str); 2] = [
    ("h100", include_str!("profiles/h100.toml")),
    ("mi300x", include_str!("profiles/mi300x.toml")),
];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Profile {
    pub expect: Expected,
    /// GB/s, in place of the marks that follow from the limit.
    floors: BTreeMap<PathKind, f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Expected {
    pub gpus: Option<usize>,
    /// Part of every GPU's name.
    pub gpu_name: Option<String>,
    /// RDMA NICs with an active port.
    pub nics: Option<usize>,
    pub numa_nodes: Option<usize>,
}

impl Profile {
    /// A built-in name, or a file.
    pub(crate) fn load(name: &str) -> Result<Self> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        {
            return Self::parse(text);
        }
        let names = BUILT_IN.map(|(name, _)| name).join(" and ");
        let text =
            crate::text::read(name.as_ref(), MAX_FILE_BYTES).map_err(|error| match error {
                Error::Input(why) => {
                    Error::input(format!("--profile: {why} (the built-in ones are {names})"))
                }
                other => other,
            })?;
        Self::parse(&text).map_err(|error| error.within(name))
    }

    fn parse(text: &str) -> Result<Self> {
        let plain = |c| match c {
            '\u{201c}' | '\u{201d}' => '"',
            c if c != '\n' && c.is_whitespace() => ' ',
            c => c,
        };
        let text: String = text.chars().filter(|&c| !is_zero_width(c)).map(plain).collect();
        let profile: Self =
            toml::from_str(&text).map_err(|error| Error::input(error.to_string()))?;
        if profile == Self::default() {
            return Err(Error::input("it sets nothing: give it an [expect] or a [floors] table"));
        }
        if profile.expect.gpu_name.as_ref().is_some_and(|name| name.trim().is_empty()) {
            return Err(Error::input("gpu-name is empty, which every GPU would match"));
        }
        if profile.floors.contains_key(&PathKind::Gpu) {
            return Err(Error::input("the floor for a GPU's memory is called gpu-memory"));
        }
        if !profile.floors.values().all(|floor| floor.is_finite() && *floor > 0.0) {
            return Err(Error::input("every floor must be a number of GB/s above zero"));
        }
        Ok(profile)
    }

    pub(crate) fn apply_to(&self, path: &mut Path) {
        if let Some(&floor) = self.floors.get(&path.listing.kind) {
            (path.listing.floor_gb_per_s, path.listing.pass_gb_per_s) = (Some(floor), Some(floor));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_profiles_have_floors() {
        for (name, _) in BUILT_IN {
            assert!(
                Profile::load(&name.to_uppercase()).unwrap().floors[&PathKind::HostToGpu] > 40.0
            );
        }
    }

    #[test]
    fn text_pasted_from_a_page_means_what_it_shows() {
        let profile =
            Profile::parse("[expect]\ngpu-\u{ad}name = “H\u{200b}100\u{a0}PCIe”").unwrap();
        assert_eq!(profile.expect.gpu_name.unwrap(), "H100 PCIe");
    }

    #[test]
    fn a_mistake_is_named_rather_than_ignored() {
        for (text, words) in [
            ("[floors]\nhost_to_gpu = 48", "host-to-gpu"),
            ("[expect]\ngpu = 8", "line 2"),
            ("[floors]\nnic = -1", "above zero"),
            ("[floors]\nnic = nan", "above zero"),
            ("[expect]\ngpu-name = ''", "gpu-name is empty"),
            ("# nothing", "sets nothing"),
        ] {
            let error = Profile::parse(text).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
