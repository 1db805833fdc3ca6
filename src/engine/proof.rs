//! Before an iteration, fresh data and poison; after it, the check and the diagnosis.

use crate::backends::{Executor, Job, Memory, Outcome};
use crate::error::Result;
use crate::integrity::chain::Chase;
use crate::integrity::{self, Check, Content, Damage, Image, Names};
use crate::plan::{ExecutorKind, Location};
use crate::report::{Fault, FaultKind};

/// A job's streams are numbered from its number times this.
const STREAMS_PER_JOB: u32 = 16;

pub(super) const SOURCE_INTACT: &str = "; the source is intact";

/// What the job's destinations should hold after `iteration`.
pub(super) fn content(job: &Job, seed: u32, iteration: u32) -> Content {
    let first = job.number as u32 * STREAMS_PER_JOB;
    let is_memset = job.sources.is_empty() && job.transfer.route.mover.kind == ExecutorKind::Dma;
    Content {
        streams: first..first + job.sources.len().max(1) as u32,
        uniform: is_memset,
        stencil: job.stencil.clone(),
        ..Content::new(seed, first, iteration)
    }
}

/// The transfer and the source that a stream belongs to.
pub(super) fn owner_of(stream: u32) -> (usize, usize) {
    ((stream / STREAMS_PER_JOB) as usize, (stream % STREAMS_PER_JOB) as usize)
}

/// One job's part in one checked iteration.
pub(super) struct Proof<'a> {
    job: &'a Job,
    /// `None` if another rank executes it.
    executor: Option<&'a dyn Executor>,
    content: &'a Content,
}

/// What a job without destinations should read, from checking its sources beforehand.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    /// Of one pass.
    checksum: u32,
    passes: u32,
    /// What was amiss with them.
    trouble: Option<&'static str>,
}

impl Expected {
    fn once(checksum: u32) -> Self {
        Self { checksum, passes: 1, trouble: None }
    }
}

impl<'a> Proof<'a> {
    pub(super) fn new(
        job: &'a Job,
        executor: Option<&'a dyn Executor>,
        content: &'a Content,
    ) -> Self {
        Self { job, executor, content }
    }

    fn fill(&self, memory: &dyn Memory, image: &Image) -> Result<()> {
        self.executor.map_or_else(|| memory.fill(image), |executor| executor.fill(memory, image))
    }

    fn check(&self, memory: &dyn Memory, image: &Image) -> Result<Check> {
        self.executor.map_or_else(|| memory.check(image), |executor| executor.check(memory, image))
    }

    fn destination_image(&self) -> Image {
        let whole = Image::plain(self.content.clone(), 0..self.job.extent);
        Image { payload: self.job.payload.clone(), ..whole }
    }

    /// The pattern runs on through a source's guard bands, so that copying too much shows.
    fn sources(&self) -> impl Iterator<Item = (&Location, &dyn Memory, Image)> {
        let buffers = self.job.transfer.sources().zip(&self.job.sources);
        buffers.zip(self.content.streams.clone()).map(|((location, memory), stream)| {
            let content = Content { streams: stream..stream + 1, ..self.content.clone() };
            (location, &**memory, Image::plain(content, 0..self.job.extent))
        })
    }

    fn own_sources(&self) -> impl Iterator<Item = (&Location, &dyn Memory, Image)> {
        self.sources().filter(|(location, ..)| location.rank == self.job.rank)
    }

    /// Those on this rank. A ping-pong's hold only its flags, and are left out.
    fn own_destinations(&self) -> impl Iterator<Item = (&Location, &dyn Memory)> {
        let buffers = self.job.transfer.destinations().zip(&self.job.destinations);
        let is_wanted =
            |at: &Location| at.rank == self.job.rank && self.job.transfer.pong.is_none();
        buffers.filter(move |(at, _)| is_wanted(at)).map(|(at, memory)| (at, &**memory))
    }

    pub(super) fn fill_buffers(&self) -> Result<()> {
        self.own_sources().try_for_each(|(_, memory, image)| self.fill(memory, &image))?;
        let poison = self.destination_image().poisoned();
        self.own_destinations().try_for_each(|(_, memory)| self.fill(memory, &poison))
    }

    /// For a job that this rank executes, and that leaves only a checksum.
    pub(super) fn expected(&self) -> Result<Option<Expected>> {
        let transfer = &self.job.transfer;
        if self.executor.is_none() || transfer.tuning.probe.is_some() {
            return Ok(None);
        } else if transfer.pong.is_some() {
            // The bits in which an echo differed.
            return Ok(Some(Expected::once(0)));
        } else if !transfer.route.destinations.is_empty() {
            return Ok(None);
        }
        // Reading now also writes the fill back, which the timed read would otherwise pay for.
        let payload = Image::plain(self.content.clone(), self.job.payload.clone());
        let (mut checksum, mut trouble) = (0u32, None);
        for (location, memory, image) in self.sources() {
            let image = Image { content: image.content, ..payload.clone() };
            let check = self.check(memory, &image)?;
            checksum = checksum.wrapping_add(check.checksum);
            trouble = trouble.or(check.mismatch.map(|_| match location.rank == self.job.rank {
                true => "a source was wrong when it was checked before the transfer",
                false => "another rank's source arrived wrong when it was read before the transfer",
            }));
        }
        let (checksum, passes) = if self.job.transfer.tuning.chase {
            (Chase::over(&self.job.payload).checksum(self.content), 1)
        } else {
            (checksum.wrapping_add(self.edge_carries()), self.job.transfer.tuning.passes())
        };
        Ok(Some(Expected { checksum, passes, trouble }))
    }

    /// Over 2^k passes, a lasting error in a lane's top k bits adds up to zero. So an even number
    /// of passes is followed by one more, which is checked by itself.
    fn was_read_intact(&self, expected: Expected, outcome: &Outcome) -> Result<bool> {
        let Expected { checksum, passes, .. } = expected;
        if outcome.checksum != Some(checksum.wrapping_mul(passes)) {
            return Ok(false);
        }
        let executor = self.executor.filter(|_| passes.is_multiple_of(2));
        executor.map_or(Ok(true), |executor| Ok(executor.read_once(self.job)? == checksum))
    }

    /// In a lane that the payload only partly covers, the bytes of a sum are not the sum of the
    /// sources' bytes. This is the difference.
    fn edge_carries(&self) -> u32 {
        let std::ops::Range { start, end } = self.job.payload;
        let mut lanes = vec![start / 4, (end - 1) / 4];
        lanes.dedup();
        lanes.into_iter().fold(0, |total, lane| {
            let covered = |i| if (start..end).contains(&(lane * 4 + i as u64)) { 0xFF } else { 0 };
            let mask = u32::from_le_bytes(std::array::from_fn(covered));
            let word = |content: &Content| content.unit(lane / 4)[(lane % 4) as usize] & mask;
            let parts = self.sources().map(|(_, _, image)| word(&image.content));
            parts.fold(total.wrapping_add(word(self.content)), u32::wrapping_sub)
        })
    }

    /// `None` if all arrived. Otherwise the faults, if `names` asks for a diagnosis.
    pub(super) fn verify(
        &self,
        expected: Option<Expected>,
        outcome: &Outcome,
        names: Option<&dyn Names>,
    ) -> Result<Option<Vec<Fault>>> {
        let (image, mut faults) = (self.destination_image(), None);
        for (location, memory) in self.own_destinations() {
            if let Some(found) = self.examine(location, memory, &image, names)? {
                faults.get_or_insert_with(Vec::new).extend(found);
            }
        }
        let unplaced =
            |text| Some(vec![Fault::new(FaultKind::Unknown, 0, self.job.transfer.bytes, text)]);
        let trouble = expected.and_then(|expected| expected.trouble);
        if let Some(text) = trouble {
            faults = unplaced(text);
        } else if let Some(expected) = expected
            && !self.was_read_intact(expected, outcome)?
        {
            faults = unplaced("the checksum of what was read is wrong");
        }
        match (faults, names) {
            (Some(faults), Some(names)) => self.blame(faults, trouble.is_none(), names).map(Some),
            (faults, _) => Ok(faults.map(|_| Vec::new())),
        }
    }

    fn examine(
        &self,
        location: &Location,
        memory: &dyn Memory,
        image: &Image,
        names: Option<&dyn Names>,
    ) -> Result<Option<Vec<Fault>>> {
        let Some(first) = self.check(memory, image)?.mismatch else { return Ok(None) };
        let Some(names) = names else { return Ok(Some(Vec::new())) };
        let mut damages = match memory.check(image)?.mismatch {
            Some(again) => integrity::diagnose(image, again, &mut |at, to| memory.read(at, to))?,
            None => Vec::new(),
        };
        if damages.is_empty() {
            damages.push(Damage::late(first.first..first.last + 1));
        }
        let located = |damage: &Damage| Fault {
            location: Some(location.to_string()),
            ..damage.fault(image, names)
        };
        Ok(Some(damages.iter().map(located).collect()))
    }

    /// Checks the sources on this rank, to tell a bad memory from a bad link.
    pub(super) fn faults_in_sources(&self, names: &dyn Names) -> Result<Vec<Fault>> {
        let mut in_sources = Vec::new();
        for (location, memory, image) in self.own_sources() {
            let image = Image::plain(image.content, self.job.payload.clone());
            in_sources
                .extend(self.examine(location, memory, &image, Some(names))?.unwrap_or_default());
        }
        for fault in &mut in_sources {
            fault.text += "; this is the source itself, so suspect its memory rather than the link";
        }
        Ok(in_sources)
    }

    fn blame(
        &self,
        mut faults: Vec<Fault>,
        sources_were_intact: bool,
        names: &dyn Names,
    ) -> Result<Vec<Fault>> {
        let in_sources = self.faults_in_sources(names)?;
        if !in_sources.is_empty() {
            // A bad checksum has no place of its own, and is explained now.
            faults.retain(|fault| fault.location.is_some());
            return Ok([in_sources, faults].concat());
        }
        let clears_sources = sources_were_intact && matches!(self.job.source_counts(), (1.., 0));
        if let Some(first) = faults.first_mut().filter(|_| clears_sources) {
            first.text += SOURCE_INTACT;
        }
        Ok(faults)
    }
}
