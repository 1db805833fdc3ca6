//! The timed part: one thread keeps all of a NIC's queue pairs full until their work is done.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::completion::Completion;
use super::queues::{CompletionQueue, Operation, QueuePair, Request};
use super::region::{Exposed, Remote};
use super::schedule::Schedule;
use crate::error::{Error, Result};
use crate::flag::TIMEOUT_ASIDE;
use crate::units::{format_seconds, format_size};

/// Empty polls between looks at the clock, at which other threads get a turn on this CPU.
const POLLS_PER_CLOCK_READ: u32 = 256;

/// The initiating end of a transfer.
pub(super) struct Flow {
    pub job: usize,
    /// Names the operation and both ends.
    pub name: String,
    pub bytes: u64,
    pub mtu_bytes: u32,
    pub buffer: Arc<Exposed>,
    pub writes: bool,
    pub peer_buffer: Remote,
}

/// One queue pair of a flow.
pub(super) struct Lane {
    pub pair: QueuePair,
    pub flow: usize,
    pub schedule: Schedule,
}

/// Queue pairs go before the buffers that their requests name.
pub(super) struct Traffic {
    pub lanes: Vec<Lane>,
    pub flows: Vec<Flow>,
    pub completions: Arc<CompletionQueue>,
    /// The longest wait for a completion.
    pub stall_timeout: Duration,
}

/// The state of one iteration, made ahead of its release.
pub(super) struct Progress {
    schedules: Vec<Schedule>,
    /// The lanes with a batch to post and room for it, which take turns.
    ready: VecDeque<usize>,
    unfinished_lanes: usize,
    /// For each flow: when its first request left, and when its last lane finished.
    pub times: Vec<[Option<Instant>; 2]>,
}

impl Traffic {
    pub(super) fn fresh_progress(&self) -> Progress {
        Progress {
            schedules: self.lanes.iter().map(|lane| lane.schedule.clone()).collect(),
            ready: (0..self.lanes.len()).collect(),
            unfinished_lanes: self.lanes.len(),
            times: vec![[None; 2]; self.flows.len()],
        }
    }

    /// After an error, requests may be in flight until the traffic is dropped.
    pub(super) fn run(&self, progress: &mut Progress, cancelled: &AtomicBool) -> Result<()> {
        let (mut buffer, mut empty_polls, mut idle_since) = (Completion::buffer(), 0u32, None);
        while progress.unfinished_lanes > 0 {
            if cancelled.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            let next = progress.ready.pop_front();
            if let Some(lane) = next {
                self.post_batch(lane, progress)?;
            }
            let completed = self.completions.poll(&mut buffer)?;
            for completion in completed {
                self.retire(completion, progress)?;
            }
            if next.is_some() || !completed.is_empty() {
                (empty_polls, idle_since) = (0, None);
                continue;
            }
            empty_polls = empty_polls.wrapping_add(1);
            if empty_polls.is_multiple_of(POLLS_PER_CLOCK_READ) {
                if idle_since.get_or_insert_with(Instant::now).elapsed() > self.stall_timeout {
                    return Err(self.stalled(progress));
                }
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// A request's id is its lane, and below that the requests which its completion stands for.
    fn post_batch(&self, index: usize, progress: &mut Progress) -> Result<()> {
        let (lane, schedule) = (&self.lanes[index], &mut progress.schedules[index]);
        let (flow, count) = (&self.flows[lane.flow], schedule.postable());
        progress.times[lane.flow][0].get_or_insert_with(Instant::now);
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
        unsafe { lane.pair.post(requests) }.map_err(|error| error.within(&flow.name))?;
        if schedule.postable() > 0 {
            progress.ready.push_back(index);
        }
        Ok(())
    }

    fn retire(&self, completion: &Completion, progress: &mut Progress) -> Result<()> {
        let (index, count) = ((completion.id() >> 32) as usize, completion.id() as u32);
        let flow = self.lanes[index].flow;
        if let Some(why) = completion.verdict().failure() {
            let Flow { name, bytes, .. } = &self.flows[flow];
            let size = format_size(*bytes);
            return Err(Error::failed(format!("{name} failed: at {size}, {why}")));
        }
        let schedule = &mut progress.schedules[index];
        let was_waiting = schedule.postable() == 0;
        schedule.complete(count.into());
        if schedule.is_done() {
            progress.times[flow][1] = Some(Instant::now());
            progress.unfinished_lanes -= 1;
        } else if was_waiting && schedule.postable() > 0 {
            progress.ready.push_back(index);
        }
        Ok(())
    }

    fn stalled(&self, progress: &Progress) -> Error {
        let stuck = self.lanes.iter().zip(&progress.schedules).find(|(_, s)| !s.is_done());
        let flow = &self.flows[stuck.map_or(0, |(lane, _)| lane.flow)];
        Error::failed(stall_text(&flow.name, flow.bytes, flow.mtu_bytes, self.stall_timeout))
    }
}

fn stall_text(name: &str, bytes: u64, mtu_bytes: u32, waited: Duration) -> String {
    let (size, time) = (format_size(bytes), format_seconds(waited.as_secs_f64()));
    let text =
        format!("{name} stalled at {size}: no request completed within {time}{TIMEOUT_ASIDE}");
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
        let text = |bytes| stall_text("it", bytes, 4096, Duration::from_secs(1));
        assert!(text(8192).contains("stalled at 8 KiB") && text(8192).contains("MTU, 4096"));
        assert!(!text(64).contains("MTU"));
    }
}
