//! Saved reports: opening, rendering and comparing them.

mod compare;
mod formats;
mod garbled;
mod help;
mod history;
mod opening;
mod page;
#[path = "../standin/rig.rs"]
mod rig;
mod samples;
mod tables;
