//! Reading sysfs and procfs, where any file may be missing or garbled.

use std::path::{Path, PathBuf};
use std::str::FromStr;

/// The directory that stands for `/`.
pub(crate) struct Sysroot {
    root: PathBuf,
}

impl Sysroot {
    pub(crate) fn live() -> Self {
        Self::at(Path::new("/"))
    }

    pub(crate) fn at(root: &Path) -> Self {
        Self { root: root.into() }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub(crate) fn text(&self, path: &str) -> Option<String> {
        let bytes = std::fs::read(self.path(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    pub(crate) fn number<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// A list of CPUs or nodes, such as `0-3,8`.
    pub(crate) fn id_list(&self, path: &str) -> Option<Vec<u32>> {
        parse_id_list(&self.text(path)?)
    }
}

pub(super) fn parse_id_list(text: &str) -> Option<Vec<u32>> {
    let mut ids = Vec::new();
    for item in text.split(',').filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        ids.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(u32::from));
    }
    Some(ids)
}

/// The value after `name` and a colon, as in `/proc/meminfo`.
pub(super) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let (key, value) = line.split_once(':')?;
        let before = key.trim_end().strip_suffix(name)?;
        (before.is_empty() || before.ends_with(' ')).then(|| value.trim())
    })
}
