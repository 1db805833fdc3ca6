//! The timed part: one thread keeps all of a NIC's queue pairs full until their work is done.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::completion::Completion;
use super::queues::{CompletionQueue, Operation, QueuePair, Request};
use super::region::{Exposed, Remote};
use super::schedule::Schedule;
use crate::backends::Failure;
use crate::error::{Error, Result};
use crate::flag::{TIMEOUT_ADVICE, TIMEOUT_ASIDE};
use crate::units::{format_seconds, format_size};

/// Polls between turns that other threads get on this CPU, and between a busy NIC's looks at the clock.
const POLLS_PER_TURN: u32 = 256;

/// The initiating end of a transfer. Its queue pairs go before the buffer that their requests name.
pub(super) struct Flow {
    pub job: usize,
    /// Names the operation and both ends.
    pub name: String,
    pub bytes: u64,
    pub mtu_bytes: u32,
    /// Empty once it has failed.
    pub pairs: Vec<QueuePair>,
    pub buffer: Arc<Exposed>,
    pub writes: bool,
    pub peer_buffer: Remote,
}

/// One queue pair of a flow.
pub(super) struct Lane {
    pub flow: usize,
    pub pair: usize,
    pub schedule: Schedule,
}

pub(super) struct Traffic {
    pub lanes: Vec<Lane>,
    pub flows: Vec<Flow>,
    pub completions: Arc<CompletionQueue>,
    /// The longest that a flow may take.
    pub timeout: Duration,
    /// Those that the engine has not heard of.
    pub failures: Vec<Failure>,
}

/// The state of one iteration, made ahead of its release.
pub(super) struct Progress {
    schedules: Vec<Schedule>,
    /// The lanes with a batch to post and room for it, which take turns.
    ready: VecDeque<usize>,
    unfinished_lanes: usize,
    pub flows: Vec<FlowProgress>,
}

#[derive(Clone, Default)]
pub(super) struct FlowProgress {
    /// When its first request left, and when its last lane finished.
    pub times: Option<[Instant; 2]>,
    unfinished_lanes: usize,
    has_moved: bool,
}

impl Traffic {
    fn live_lanes(&self) -> impl Iterator<Item = (usize, &Lane)> {
        self.lanes.iter().enumerate().filter(|(_, lane)| !self.flows[lane.flow].pairs.is_empty())
    }

    pub(super) fn fresh_progress(&self) -> Progress {
        let ready: VecDeque<_> = self.live_lanes().map(|(index, _)| index).collect();
        let fresh = |flow: &Flow| FlowProgress {
            unfinished_lanes: flow.pairs.len(),
            ..FlowProgress::default()
        };
        Progress {
            schedules: self.lanes.iter().map(|lane| lane.schedule.clone()).collect(),
            unfinished_lanes: ready.len(),
            flows: self.flows.iter().map(fresh).collect(),
            ready,
        }
    }

    /// A flow that fails is retired, and the others go on. After an error, requests may be in flight
    /// until the traffic is dropped.
    pub(super) fn run(&mut self, progress: &mut Progress, cancelled: &AtomicBool) -> Result<()> {
        let (start, mut buffer, mut polls) = (Instant::now(), Completion::buffer(), 0u32);
        while progress.unfinished_lanes > 0 {
            if cancelled.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            let next = progress.ready.pop_front();
            if let Some(lane) = next {
                self.post_batch(lane, progress);
            }
            let completed = self.completions.poll(&mut buffer)?;
            completed.iter().for_each(|completion| self.complete(completion, progress));
            polls = polls.wrapping_add(1);
            let (is_idle, is_turn) =
                (next.is_none() && completed.is_empty(), polls.is_multiple_of(POLLS_PER_TURN));
            if (is_idle || is_turn) && start.elapsed() > self.timeout {
                self.give_up(progress);
            } else if is_idle && is_turn {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// A request's id is its lane, and below that the requests which its completion stands for.
    fn post_batch(&mut self, index: usize, progress: &mut Progress) {
        let (lane, schedule) = (&self.lanes[index], &mut progress.schedules[index]);
        let (flow, count) = (&self.flows[lane.flow], schedule.postable());
        let Some(pair) = flow.pairs.get(lane.pair) else { return };
        progress.flows[lane.flow].times.get_or_insert_with(|| [Instant::now(); 2]);
        let requests = (1..=count).map(|number| {
            let (offset, length) = schedule.take();
            let there = flow.peer_buffer.plus(offset);
            Request {
                id: (index as u64) << 32 | count,
                operation: if flow.writes {
                    Operation::Write(there)
                } else {
                    Operation::Read(there)
                },
                local: flow.buffer.region.local(offset, length),
                signalled: number == count,
                inline: false,
            }
        });
        // SAFETY: the flow keeps its buffer registered for longer than the pair lives, and the
        // engine leaves the buffer alone until the iteration has ended.
        match unsafe { pair.post(requests) } {
            Err(error) => self.fail(lane.flow, format!("failed: {error}"), progress),
            Ok(()) if schedule.postable() > 0 => progress.ready.push_back(index),
            Ok(()) => {}
        }
    }

    /// Those of an announcement stand for no request.
    fn complete(&mut self, completion: &Completion, progress: &mut Progress) {
        let (index, count) = ((completion.id() >> 32) as usize, completion.id() as u32);
        let flow = self.lanes[index].flow;
        if self.flows[flow].pairs.is_empty() {
            return;
        }
        if let Some(why) = completion.verdict().failure() {
            let size = format_size(self.flows[flow].bytes);
            return self.fail(flow, format!("failed: at {size}, {why}"), progress);
        }
        let (schedule, own) = (&mut progress.schedules[index], &mut progress.flows[flow]);
        let was_waiting = schedule.postable() == 0;
        schedule.complete(count.into());
        own.has_moved = true;
        if schedule.is_done() {
            own.times = own.times.map(|[start, _]| [start, Instant::now()]);
            own.unfinished_lanes -= 1;
            progress.unfinished_lanes -= 1;
        } else if was_waiting && schedule.postable() > 0 {
            progress.ready.push_back(index);
        }
    }

    /// Ends each queue pair's writes with one that the other end sees complete.
    pub(super) fn announce(&mut self, progress: &mut Progress) {
        for index in 0..self.lanes.len() {
            let Lane { flow: at, pair, .. } = self.lanes[index];
            let flow = &self.flows[at];
            let Some(pair) = flow.pairs.get(pair).filter(|_| flow.writes) else { continue };
            let (id, local) = ((index as u64) << 32, flow.buffer.region.local(0, 0));
            let operation = Operation::AnnouncedWrite(flow.peer_buffer, 0);
            let request = Request { id, operation, local, signalled: true, inline: false };
            progress.flows[at].unfinished_lanes += 1;
            progress.unfinished_lanes += 1;
            // SAFETY: it names no bytes.
            if let Err(error) = unsafe { pair.post(std::iter::once(request)) } {
                self.fail(at, format!("failed: {error}"), progress);
            }
        }
    }

    /// Waits until the announcements, which were posted at `since`, are through.
    pub(super) fn confirm(&mut self, progress: &mut Progress, since: Instant) -> Result<()> {
        let mut buffer = Completion::buffer();
        while progress.unfinished_lanes > 0 {
            let is_late = since.elapsed() > self.timeout;
            match self.completions.poll(&mut buffer)? {
                [] if is_late => self.give_up(progress),
                [] => crate::interrupt::check().map(|()| std::thread::yield_now())?,
                completed => completed.iter().for_each(|one| self.complete(one, progress)),
            }
        }
        Ok(())
    }

    /// Destroying its queue pairs makes the NIC let go of the flow's buffers.
    #[cold]
    fn fail(&mut self, index: usize, how: String, progress: &mut Progress) {
        let flow = &mut self.flows[index];
        flow.pairs.clear();
        self.failures.push(Failure { job: flow.job, reason: Some(format!("{} {how}", flow.name)) });
        progress.unfinished_lanes -= std::mem::take(&mut progress.flows[index]).unfinished_lanes;
    }

    #[cold]
    fn give_up(&mut self, progress: &mut Progress) {
        let time = format_seconds(self.timeout.as_secs_f64());
        for index in 0..self.flows.len() {
            let how = match &progress.flows[index] {
                FlowProgress { unfinished_lanes: 0, .. } => continue,
                FlowProgress { has_moved: true, .. } => {
                    format!("did not end within {time}{TIMEOUT_ADVICE}")
                }
                _ => stall_text(self.flows[index].bytes, self.flows[index].mtu_bytes, &time),
            };
            self.fail(index, how, progress);
        }
    }
}

fn stall_text(bytes: u64, mtu_bytes: u32, time: &str) -> String {
    let size = format_size(bytes);
    let text = format!("stalled at {size}: no request completed within {time}{TIMEOUT_ASIDE}");
    if bytes < mtu_bytes.into() {
        return text;
    }
    format!(
        "{text}; if small sizes pass, a hop drops packets of this path's MTU, {mtu_bytes} bytes"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_names_its_size_and_the_mtu_that_it_fills() {
        let text = |bytes| stall_text(bytes, 4096, "1 s");
        assert!(text(8192).contains("stalled at 8 KiB") && text(8192).contains("MTU, 4096"));
        assert!(!text(64).contains("MTU"));
    }
}
