//! The commands that make a report.

/// A report holds only the name, since one from a later release may have another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    As,
    Check,
    Collective,
    Compare,
    Doctor,
    Memtest,
    Peak,
    Pipe,
    Preset,
    Run,
    Topo,
}

const NAMES: [(Command, &str); 11] = [
    (Command::As, "as"),
    (Command::Check, "check"),
    (Command::Collective, "collective"),
    (Command::Compare, "compare"),
    (Command::Doctor, "doctor"),
    (Command::Memtest, "memtest"),
    (Command::Peak, "peak"),
    (Command::Pipe, "pipe"),
    (Command::Preset, "preset"),
    (Command::Run, "run"),
    (Command::Topo, "topo"),
];

impl Command {
    pub(crate) fn name(self) -> &'static str {
        NAMES.iter().find(|(command, _)| *command == self).map_or("", |(_, name)| name)
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(_, known)| *known == name).map(|(command, _)| *command)
    }
}

/// A flag that makes a report's table longer. A saved report keeps it among its options.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    /// Of `doctor`.
    All,
    /// Of `check`.
    Explain,
}

impl Detail {
    fn flag(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Explain => "explain",
        }
    }
}

impl super::Report {
    pub(crate) fn set_detail(&mut self, detail: Detail, is_wanted: bool) {
        self.options.extend(is_wanted.then(|| (detail.flag().into(), "true".into())));
    }

    pub(crate) fn has_detail(&self, detail: Detail) -> bool {
        self.options.contains_key(detail.flag())
    }
}
