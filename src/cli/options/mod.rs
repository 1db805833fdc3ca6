//! Flags that several commands share.

mod cluster;
mod destinations;
mod gpus;
mod measure;
mod queues;
mod survey;
mod tuning;

pub(super) use cluster::{ClusterRun, has_company};
pub(super) use destinations::{Drafts, open_outputs};
pub(super) use gpus::GpuOptions;
pub(super) use measure::MeasureOptions;
pub(super) use survey::SurveyOptions;
pub(super) use tuning::TuningOptions;

use super::output::OutputOptions;
use crate::ranks::RankOptions;

// Those of a command that measures transfers. A doc comment here would become its description.
#[derive(clap::Args)]
pub(super) struct CommonOptions {
    #[command(flatten, next_help_heading = None)]
    pub gpus: GpuOptions,
    #[command(flatten)]
    pub measure: MeasureOptions,
    #[command(flatten)]
    pub ranks: RankOptions,
    #[command(flatten)]
    pub output: OutputOptions,
}
