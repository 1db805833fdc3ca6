//! What the ladder's tests add up to.

mod commands;
mod corruption;
mod curve;

use std::collections::BTreeMap;

use crate::report::{Note, Report, Status, Test};

/// What a suggested command must know of `pipe`'s flags.
pub(crate) struct Flags {
    /// The values that it can leave out.
    pub defaults: BTreeMap<String, String>,
    /// Each transport, with the flags that only it takes.
    pub by_transport: Vec<(&'static str, &'static [&'static str])>,
}

/// Fills in each transport's summary and each rank's status.
pub(crate) fn summarize(report: &mut Report, flags: &Flags) {
    let Some(mut pipe) = report.pipe.clone() else { return };
    for summary in &mut pipe.transports {
        let tests: Vec<_> = report.tests_of(&summary.transport).collect();
        summary.status = tests.iter().map(|test| test.status).fold(Status::Skipped, Status::worse);
        curve::describe(summary, &tests);
        summary.corruption = corruption::describe(report, &summary.transport, flags);
        report.notes.extend(capped_socket_buffer(report, &summary.details));
    }
    report.pipe = Some(pipe);
    let last = report.ranks.len().saturating_sub(1);
    for (index, rank) in report.ranks.iter_mut().enumerate() {
        let statuses =
            report.tests.iter().map(|test| status_of_pair(test, index.min(last - index)));
        rank.status = statuses.fold(Status::Skipped, Status::worse);
    }
}

/// One pair's damage is not held against the others.
fn status_of_pair(test: &Test, pair: usize) -> Status {
    let is_intact = test.transfers.get(pair).is_some_and(|one| one.corrupt_iterations == 0);
    match test.status {
        Status::Corrupt if is_intact && test.reason.is_some() => Status::Error,
        Status::Corrupt if is_intact => Status::Pass,
        status => status,
    }
}

fn capped_socket_buffer(report: &Report, details: &BTreeMap<String, String>) -> Option<Note> {
    let number = |text: Option<&String>| text?.parse::<u64>().ok();
    let wanted = number(report.options.get("socket-buffer"))?;
    let [send, receive] =
        ["send_buffer_bytes", "receive_buffer_bytes"].map(|n| number(details.get(n)));
    let (send, receive) = send.zip(receive).filter(|&granted| granted != (wanted, wanted))?;
    let text = format!(
        "--socket-buffer asked for {wanted} bytes, and the kernel granted {send} to send and \
         {receive} to receive; net.core.wmem_max and rmem_max are its upper limits"
    );
    Some(Note::new("socket-buffer-limited", text))
}
