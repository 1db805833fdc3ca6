//! Hardware queues and the virtual clock.
//!
//! Each queue runs one operation at a time, in order. Flows share every link and memory evenly,
//! and the clock jumps from the end of one to the end of the next. It moves only when the host
//! asks after a stream, so no time depends on how fast the host is.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::config::{Path, Uplink};
use crate::failure::{Code, Result};
use crate::memory::Memory;
use crate::model::Model;
use crate::work::{Context, Flow, Step, Work};

/// One recording of an event. Each has a number of its own, since events are recorded again.
pub type Mark = u64;

pub enum Action {
    Run(String, Work),
    Record(Mark),
    Await(Mark),
}

struct Queue {
    gpu: usize,
    /// Each with its stream.
    actions: VecDeque<(usize, Action)>,
    flows: Vec<Flow>,
}

#[derive(Default)]
pub struct Schedule {
    now: f64,
    /// Those that have work, by GPU and number.
    queues: BTreeMap<(usize, usize), Queue>,
    /// When each happened.
    pub marks: HashMap<Mark, f64>,
    /// The GPUs on which work went wrong. As on real ones, that is for good.
    pub faulted: BTreeMap<usize, Code>,
    /// The threads that have submitted work since they last asked, and when.
    feeders: HashMap<libc::pthread_t, Instant>,
}

impl Schedule {
    pub fn submit(&mut self, gpu: usize, queue: usize, stream: usize, action: Action) {
        let new = || Queue { gpu, actions: VecDeque::new(), flows: Vec::new() };
        self.queues.entry((gpu, queue)).or_insert_with(new).actions.push_back((stream, action));
        self.feeders.insert(this_thread(), Instant::now());
    }

    pub fn has_work_of(&self, stream: usize) -> bool {
        self.queues.values().flat_map(|queue| &queue.actions).any(|(owner, _)| *owner == stream)
    }

    pub fn awaits_mark(&self, stream: usize) -> bool {
        let mut actions = self.queues.values().flat_map(|queue| &queue.actions);
        actions.any(|(owner, action)| *owner == stream && matches!(action, Action::Await(_)))
    }

    /// Runs all that can run. While the host is still feeding work it does not, or else one GPU
    /// would run ahead and leave a gap in the time of another.
    pub fn catch_up(&mut self, model: &Model, memory: &Memory) {
        // A thread that stops feeding without asking must not hold up the others for ever.
        let is_feeding = |since: &Instant| since.elapsed() < Duration::from_millis(200);
        let was_feeding = self.feeders.remove(&this_thread()).is_some();
        if was_feeding || self.feeders.values().any(is_feeding) {
            return;
        }
        loop {
            while self.start_work(model, memory) {}
            if !self.pass_time(model, memory) {
                break;
            }
        }
        self.queues.retain(|_, queue| !queue.actions.is_empty());
    }

    /// Takes one step on each queue that has no flow, and tells whether any got further.
    fn start_work(&mut self, model: &Model, memory: &Memory) -> bool {
        let mut progress = false;
        for queue in self.queues.values_mut().filter(|queue| queue.flows.is_empty()) {
            let Some((_, action)) = queue.actions.front_mut() else { continue };
            let step = match action {
                Action::Record(mark) => {
                    self.marks.insert(*mark, self.now);
                    Step::Done
                }
                Action::Await(mark) if self.marks.contains_key(mark) => Step::Done,
                Action::Await(_) => Step::Blocked,
                Action::Run(name, work) => work(&context(model, memory, queue.gpu, self.now))
                    .unwrap_or_else(|failure| {
                        let is_ecc = failure.report(name) == Code::EccUncorrectable as i32;
                        let code =
                            if is_ecc { Code::EccUncorrectable } else { Code::IllegalAddress };
                        self.faulted.entry(queue.gpu).or_insert(code);
                        Step::Done
                    }),
            };
            match step {
                Step::Blocked => continue,
                Step::Busy(flows) => queue.flows = flows,
                Step::Done => drop(queue.actions.pop_front()),
            }
            progress = true;
        }
        progress
    }

    /// Moves the clock to the end of the next flow, if there is one.
    fn pass_time(&mut self, model: &Model, memory: &Memory) -> bool {
        let flows = || self.queues.values().flat_map(|queue| &queue.flows);
        let mut users = BTreeMap::<Path, f64>::new();
        for &path in flows().flat_map(|flow| &flow.loads) {
            *users.entry(path).or_default() += 1.0;
        }
        let being_cleared = memory.being_cleared();
        let share = |&path: &Path| {
            let of_uplink = |uplink: &Uplink| {
                let sharing = users.iter().filter(|(other, _)| uplink.is_shared_by(path, **other));
                uplink.gb_per_s * 1e9 / sharing.map(|(_, count)| count).sum::<f64>()
            };
            let mut own = model.config.bytes_per_second(path) / users[&path];
            if path.0 == path.1 && being_cleared.contains(&path.0) {
                own *= model.config.share_while_clearing;
            }
            let crossed = model.config.uplinks.iter().filter(|up| up.is_shared_by(path, path));
            crossed.map(of_uplink).fold(own, f64::min)
        };
        let rate =
            |flow: &Flow| flow.loads.iter().map(share).fold(flow.most_bytes_per_second, f64::min);
        let Some(seconds) = flows().map(|flow| flow.bytes / rate(flow)).reduce(f64::min) else {
            return false;
        };
        self.now += seconds;
        for queue in self.queues.values_mut() {
            let context = context(model, memory, queue.gpu, self.now);
            queue.flows.retain_mut(|flow| {
                // Flows that end together must not be parted by rounding.
                let ended = flow.bytes / rate(flow) <= seconds * (1.0 + 1e-9);
                flow.bytes -= rate(flow) * seconds;
                if let Some(clock) = flow.end_clock.filter(|_| ended) {
                    match context.span(clock, 8) {
                        Ok(clock) => clock.update(0, |end: u64| end.max(context.ticks)),
                        Err(failure) => {
                            failure.report("the end of a kernel");
                            self.faulted.entry(context.gpu).or_insert(Code::IllegalAddress);
                        }
                    }
                }
                !ended
            });
        }
        true
    }

    pub fn check_sound(&self, gpu: usize) -> Result {
        self.faulted.get(&gpu).map_or(Ok(()), |&code| Err(code.into()))
    }
}

/// `std::thread::current` would leave a destructor behind in a library that may be unloaded.
fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() }
}

pub fn context<'a>(model: &'a Model, memory: &'a Memory, gpu: usize, now: f64) -> Context<'a> {
    let ticks_per_second = model.devices[gpu].ticks_per_second();
    // Real GPUs' clocks neither start at zero nor agree.
    let ticks = ((gpu as u64 + 1) << 40) + (now * ticks_per_second).round() as u64;
    let wave_size = model.devices[gpu].wave_size();
    Context { config: &model.config, memory, gpu, wave_size, ticks, ticks_per_second }
}
