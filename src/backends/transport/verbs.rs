//! A reliable RDMA connection. Messages go straight from slot to slot, each as one request
//! unless it is longer than the ports allow.

use std::collections::BTreeMap;
use std::time::Duration;

use super::wait::Waiter;
use super::{Halt, Kind, Moved, Setup, Span, Transport};
use crate::backends::verbs::{Access, Channel, Flusher, Local, Operation, Port, Region};
use crate::error::{Error, Result};
use crate::plan::pipe::{Plan, VerbsForm};
use crate::plan::value_name;
use crate::system::{Gpu, System};

pub(super) const KIND: Kind = Kind {
    name: "verbs",
    flags: &[
        "verbs-form",
        "nics",
        "nic-port",
        "gid-index",
        "gid-subnet",
        "pkey",
        "ack-timeout",
        "mtu",
        "service-level",
        "traffic-class",
        "relaxed-ordering",
        "nic-chunk",
    ],
    check_plan,
    check_pair: |setup| open_port(setup).map(drop),
    open,
};

/// Both queues have room for the pieces of two such messages.
const MAX_PIECES: u64 = 64;

fn check_plan(plan: &Plan, _: bool) -> Result<()> {
    let refusal = "--nic-chunk would have no effect: pipe cuts messages only where a port must";
    plan.nic_options.nic_chunk.map_or(Ok(()), |_| Err(Error::input(refusal)))
}

/// Pairs take the active NICs in turn, or those nearest their GPU. Both ends of a pair count
/// alike, and so stay on one rail.
fn open_port(setup: &Setup) -> Result<Port> {
    let (options, mut system) = (&setup.plan.nic_options, System::discover_host());
    if system.nics.is_empty() {
        return Err(Error::unavailable(
            "--transport verbs needs an RDMA NIC, and this host has none",
        ));
    }
    system.gpus.extend(setup.gpu.cloned());
    options.filter(&mut system)?;
    let active = (0..).zip(&system.nics).filter(|(_, nic)| nic.is_active()).map(|(index, _)| index);
    let choices = system.gpus.first().map_or_else(|| active.collect(), |g| g.nearest_nics.clone());
    let pair = setup.ranks.rank().min(setup.partner) as usize;
    // Without an active NIC, opening the first tells what state it is in.
    let nic = choices.into_iter().cycle().nth(pair).unwrap_or(0);
    Ok(Port::open(&system.nics[nic as usize].name, options)?.within(setup.ranks.timeout()))
}

struct Rdma {
    /// Before the regions, which its requests name.
    channel: Channel,
    /// Of the send and the receive buffer.
    regions: Option<[Region; 2]>,
    gpu: Option<Gpu>,
    /// For a GPU's memory.
    flusher: Option<Flusher>,
    has_unflushed: bool,
    timeout: Duration,
    writes: bool,
    piece_bytes: u64,
    /// From a slot's place in the send buffer to its place in a receive buffer. It wraps.
    shift: u64,
    waiter: Waiter,
    /// Names both ends.
    name: String,
    details: BTreeMap<String, String>,
}

fn open(setup: &Setup) -> Result<Box<dyn Transport>> {
    let Setup { plan, ranks, partner, gpu } = *setup;
    let channel = ranks.agree(open_port(setup).and_then(Channel::new))?;
    let peer = ranks.swap_with(partner, channel.address())?;
    let (here, there) = (&channel.port.address.name, &peer.port.name);
    let [own, other] = [ranks.rank(), partner].map(|rank| ranks.name(rank));
    let name = format!("RDMA from {own} on {here} to {other} on {there}");
    let path = channel.connect(&peer).map_err(|error| error.within(&name))?;
    let (largest, piece_bytes) = (plan.largest_size(), path.max_message_bytes());
    if largest > MAX_PIECES * piece_bytes {
        let most = MAX_PIECES * piece_bytes;
        let why = format!("--size reaches {largest} bytes, and the limit for {name} is {most}");
        return Err(Error::input(why));
    }
    let form = plan.verbs_form.unwrap_or_default();
    let writes = form == VerbsForm::Write;
    // A write announces itself by using up a receive. `receive` posts the last.
    for _ in (1..channel.capacity.receives).filter(|_| writes) {
        // SAFETY: it names no bytes.
        unsafe { channel.expect(None) }?;
    }
    let details = path.details().into_iter().chain([("operation", value_name(form))]);
    let flusher = gpu.map(|_| Flusher::new(&channel.port)).transpose()?.flatten();
    Ok(Box::new(Rdma {
        flusher,
        has_unflushed: false,
        timeout: ranks.timeout(),
        channel,
        regions: None,
        gpu: gpu.cloned(),
        writes,
        piece_bytes,
        shift: plan.receive_offset.wrapping_sub(plan.send_offset),
        waiter: Waiter::new(ranks),
        name,
        details: details.map(|(name, value)| (name.replace('-', "_"), value)).collect(),
    }))
}

impl Rdma {
    #[inline]
    fn blame<T>(&self, result: Result<T>) -> Result<T, Halt> {
        result.map_err(|error| {
            let why = format!("{} failed: {error}", self.name);
            if self.channel.was_unanswered() { Halt::Unanswered(why) } else { Halt::Broken(why) }
        })
    }

    #[inline]
    fn wait_until(&mut self, is_over: impl Fn(&Channel) -> bool) -> Moved {
        while !is_over(&self.channel) {
            let advanced = self.channel.advance();
            if self.blame(advanced)? {
                self.waiter.note_progress();
            } else {
                self.waiter.pause(|_| std::thread::yield_now())?;
            }
        }
        Ok(())
    }

    /// Where each request for a span starts in it.
    #[inline]
    fn pieces(&self, span: Span) -> impl Iterator<Item = usize> + use<> {
        (0..span.length).step_by(self.piece_bytes as usize)
    }

    /// A piece's offset in the send (0) or the receive (1) buffer, and its bytes for the NIC.
    #[inline]
    fn locate(&self, buffer: usize, span: Span, start: usize) -> Result<(u64, Local), Halt> {
        let regions = self.regions.as_ref();
        let region = &regions.ok_or_else(|| Error::failed("no buffer is registered"))?[buffer];
        let offset = (span.address as u64 + start as u64).wrapping_sub(region.start.address);
        let length = self.piece_bytes.min((span.length - start) as u64);
        Ok((offset, region.local(offset, length as u32)))
    }
}

impl Transport for Rdma {
    /// A registration holds on to the pages that it was made for, so it is never reused.
    fn adopt(&mut self, buffers: [Span; 2]) -> Result<()> {
        self.release_buffers();
        let register = |span: Span, access| {
            let bytes = (span.address as u64, span.length as u64);
            // SAFETY: the buffers stay until the next call, and no request outlasts its lap.
            unsafe { Region::register(&self.channel.port, bytes, self.gpu.as_ref(), access) }
        };
        let incoming = if self.writes { Access::PeerWrites } else { Access::OwnWrites };
        let regions = [register(buffers[0], Access::OwnReads)?, register(buffers[1], incoming)?];
        self.regions = Some(regions);
        Ok(())
    }

    fn release_buffers(&mut self) {
        self.regions = None;
    }

    /// A send that finds no receive posted is refused, and tried again only after a pause.
    fn receives_ahead(&self) -> usize {
        (self.channel.capacity.receives as usize / 4).max(1)
    }

    unsafe fn expect(&mut self, into: Span) -> Moved {
        for start in self.pieces(into).filter(|_| !self.writes) {
            let (_, local) = self.locate(1, into, start)?;
            // SAFETY: the caller vouches for the span.
            self.blame(unsafe { self.channel.expect(Some(local)) })?;
        }
        Ok(())
    }

    unsafe fn send(&mut self, from: Span) -> Moved {
        let fits = from.length <= self.channel.capacity.inline_bytes as usize;
        let inline = fits && self.gpu.is_none();
        for start in self.pieces(from) {
            self.wait_until(|channel| channel.sends_in_flight < channel.capacity.sends)?;
            let (offset, local) = self.locate(0, from, start)?;
            let there = self.channel.peer_buffer.plus(offset.wrapping_add(self.shift));
            let how =
                if self.writes { Operation::AnnouncedWrite(there, 0) } else { Operation::Send };
            // SAFETY: the caller vouches for the span, and a signal waits until it has gone.
            let posted = unsafe { self.channel.send(how, local, inline) };
            self.blame(posted)?;
        }
        Ok(())
    }

    unsafe fn receive(&mut self, into: Span) -> Moved {
        for _ in self.pieces(into) {
            if self.writes {
                // SAFETY: it names no bytes. It replaces the receive that this piece uses up.
                self.blame(unsafe { self.channel.expect(None) })?;
            }
            self.wait_until(|channel| channel.arrived > 0)?;
            self.channel.arrived -= 1;
            self.has_unflushed = true;
        }
        Ok(())
    }

    unsafe fn exchange(&mut self, from: Span, into: Span) -> Moved {
        // SAFETY: the caller vouches for the spans. Sending does not wait for the partner's receive.
        unsafe { self.send(from).and_then(|()| self.receive(into)) }
    }

    /// Every lap starts with one each way, which is how the partner learns of new registrations.
    fn signal(&mut self) -> Moved {
        self.wait_until(Channel::can_signal)?;
        let buffer = self.regions.as_ref().map(|[_, incoming]| incoming.start);
        let posted = self.channel.signal(Some(buffer.unwrap_or_default()));
        self.blame(posted)?;
        self.wait_until(|channel| channel.sends_in_flight == 0)
    }

    /// Every lap ends with one, before what it received is checked.
    fn await_signal(&mut self) -> Moved {
        self.wait_until(|channel| channel.signals_arrived > 0)?;
        self.channel.signals_arrived -= 1;
        match (std::mem::take(&mut self.has_unflushed), &self.flusher, &self.regions) {
            (true, Some(flusher), Some([_, incoming])) => {
                self.blame(flusher.flush(incoming.start, self.timeout))
            }
            _ => Ok(()),
        }
    }

    fn hang_up(&mut self) {
        // If this cannot leave either, the partner's own deadline ends its wait.
        let _ = self.channel.signal(None);
    }

    fn details(&self) -> BTreeMap<String, String> {
        self.details.clone()
    }
}
