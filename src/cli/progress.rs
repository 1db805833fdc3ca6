//! A progress bar on standard error, when that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::ranks::Ranks;

const STEPS: u64 = 1000;

pub(super) struct Progress(ProgressBar);

impl Progress {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {elapsed:>3} {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear))
    }

    /// Hidden on a rank that shares its terminal with rank 0.
    pub(super) fn of_rank(ranks: &Ranks) -> Self {
        if ranks.has_own_terminal() { Self::new() } else { Self(ProgressBar::hidden()) }
    }

    /// For a runner to call. The bar is cleared when this is dropped.
    pub(super) fn listener(self) -> impl FnMut(&str, f64) {
        move |doing, done| self.show(doing, done)
    }

    /// `done` is the share of the whole command.
    pub(super) fn show(&self, doing: &str, done: f64) {
        if !self.0.is_hidden() {
            self.0.set_message(crate::text::printable(doing));
            self.0.set_position((done * STEPS as f64) as u64);
        }
    }
}
