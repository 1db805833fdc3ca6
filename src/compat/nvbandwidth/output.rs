//! What all forms of output are made from.

use std::io::Write;

use super::cases::Case;
use super::figures::Matrix;
use super::machine::Machine;
use super::options::Format;
use super::{Options, Release, json, perf, text};
use crate::console::print;
use crate::error::Result;
use crate::report::Status;

pub(super) const BUILD: &str = concat!("busmark-", env!("CARGO_PKG_VERSION"));

impl Release {
    pub(super) fn version(self) -> &'static str {
        if self == Self::Older { "v0.8" } else { "v0.11.0" }
    }

    pub(super) fn small_buffer_note(self) -> String {
        format!(
            "NOTE: You have chosen a buffer size that is smaller than the default buffer size. It is \
             suggested to use the default buffer size ({}MB) to achieve maximal peak bandwidth.",
            if self == Self::Older { 64 } else { 512 }
        )
    }
}

pub(super) enum Event<'a> {
    Started,
    Machine(&'a Machine),
    Unknown(&'a str),
    Waived { name: &'a str, reason: &'a str },
    Running(&'a str),
    Samples(String),
    Measured { case: &'a Case, matrices: Vec<Matrix>, failure: Option<&'static str> },
    Finished,
}

pub(super) struct Output<'a> {
    options: &'a Options,
    /// On all ranks but the first.
    is_silent: bool,
    /// Held back until the run is over.
    document: json::Document,
}

impl<'a> Output<'a> {
    pub(super) fn new(options: &'a Options, is_silent: bool) -> Self {
        Self { options, is_silent, document: json::Document::default() }
    }

    pub(super) fn add(&mut self, event: &Event) -> Result<()> {
        let options = self.options;
        let text = match options.format {
            _ if self.is_silent => return Ok(()),
            Format::Json => {
                self.document.add(event, options);
                return Ok(());
            }
            Format::Perf => perf::of(event, options),
            Format::Text => text::of(event, options),
        };
        // Checks written for 0.4 name their cases, and read all that follows a matrix as rates.
        if matches!(event, Event::Finished)
            && !options.testcase.is_empty()
            && options.release == Release::Older
        {
            let _ = std::io::stderr().write_all(text.as_bytes());
            return Ok(());
        }
        print(&text)
    }

    /// Writes what depends on how the run ended.
    pub(super) fn close(self, ending: Result<Status>) -> Result<Status> {
        match self.options.format {
            _ if self.is_silent => {}
            Format::Text => {}
            Format::Json => print(&self.document.finish(ending.as_ref().err(), self.options))?,
            Format::Perf => print(perf::verdict(&ending))?,
        }
        ending
    }
}
