//! The fabric test by RDMA writes, from a GPU's memory where the NIC can reach it.

use std::sync::Mutex;

use super::{Arrival, Buffer, Job, Stream, Timing};
use crate::backends::verbs::{StreamOffer, WriteStream};
use crate::backends::{Hardware, Provider};
use crate::error::Result;
use crate::os::thread::map_in_parallel;
use crate::plan::{Location, NicOptions};
use crate::report::FabricPort;
use crate::system::{Counters, Nic};

pub(crate) struct VerbsStream {
    nic: String,
    options: NicOptions,
    /// The active port's number and speed.
    port: (u32, Option<f64>),
    counters: Counters,
    host_memory: Location,
    usual: Registered,
    /// On host memory, for the jobs that avoid a GPU's.
    spare: Option<Registered>,
    uses_spare: bool,
}

struct Registered {
    writes: WriteStream,
    buffer: Buffer,
}

impl VerbsStream {
    /// Takes the first of the `memories` that works. The last is the host's.
    pub(crate) fn open(
        nic: &Nic,
        [first, host_memory]: [Location; 2],
        bytes: u64,
        hardware: &Hardware,
    ) -> Result<Self> {
        let register = |location: Location| {
            let buffer = Buffer::new(location, bytes, hardware)?;
            let gpu = hardware
                .system
                .gpus
                .get(location.index as usize)
                .filter(|_| location.kind.is_on_gpu());
            let writes = WriteStream::open(
                &nic.name,
                &hardware.nic_options,
                buffer.memory.clone(),
                bytes,
                gpu,
            )?;
            Ok(Registered { writes, buffer })
        };
        let usual: Result<_> = register(first);
        let usual =
            usual.or_else(
                |error| if first == host_memory { Err(error) } else { register(host_memory) },
            )?;
        let active = nic.ports.iter().find(|port| port.is_active());
        let port = active.map_or((1, None), |port| (port.number, port.full_gbit_per_s()));
        let (options, counters) =
            (hardware.nic_options.clone(), Counters::of_port(&nic.name, port.0));
        Ok(Self {
            nic: nic.name.clone(),
            options,
            port,
            counters,
            host_memory,
            usual,
            spare: None,
            uses_spare: false,
        })
    }

    pub(crate) fn is_on_gpu(&self) -> bool {
        self.usual.buffer.location.kind.is_on_gpu()
    }

    fn writes(&mut self) -> &mut WriteStream {
        &mut self.spare.as_mut().filter(|_| self.uses_spare).unwrap_or(&mut self.usual).writes
    }
}

impl Stream for VerbsStream {
    type Offer = StreamOffer;

    fn buffer(&self) -> Option<&Buffer> {
        Some(&self.spare.as_ref().filter(|_| self.uses_spare).unwrap_or(&self.usual).buffer)
    }

    fn offer(&mut self, job: Job, provider: &dyn Provider) -> Result<StreamOffer> {
        self.uses_spare = job.avoids_gpu && self.is_on_gpu();
        if self.uses_spare && self.spare.is_none() {
            let buffer = Buffer::new(self.host_memory, self.usual.buffer.bytes, provider)?;
            let writes = WriteStream::open(
                &self.nic,
                &self.options,
                buffer.memory.clone(),
                buffer.bytes,
                None,
            )?;
            self.spare = Some(Registered { writes, buffer });
        }
        self.writes().offer()
    }

    fn connect(&mut self, _: Job, offer: &StreamOffer, _: Timing) -> Result<()> {
        self.writes().connect(offer)
    }

    fn send(&mut self, timing: Timing) -> Result<(u64, f64)> {
        self.writes().send(timing.window, timing.stall)
    }

    fn receive(&mut self, timing: Timing) -> Result<Arrival> {
        let bytes = self.writes().receive(timing.window + timing.stall * 3 / 2)?;
        Ok(if (1..=self.usual.buffer.bytes).contains(&bytes) {
            Arrival::Bytes(bytes)
        } else {
            Arrival::Garbled
        })
    }

    fn close(&mut self) -> f64 {
        self.writes().disconnect();
        0.0
    }

    fn port(&self) -> FabricPort {
        FabricPort {
            name: Some(self.nic.clone()),
            memory: self.usual.buffer.location.to_string(),
            gbit_per_s: self.port.1,
            mtu: Some(self.usual.writes.mtu_bytes()),
            counters: self.counters.rises(&Counters::of_port(&self.nic, self.port.0)),
            ..FabricPort::default()
        }
    }

    fn for_each<T: Send, U: Send>(
        ports: Vec<(&mut Self, T)>,
        work: impl Fn(&mut Self, T) -> U + Sync,
    ) -> Vec<U> {
        let ports: Vec<_> = ports.into_iter().map(|port| Mutex::new(Some(port))).collect();
        let results = map_in_parallel(&ports, |port| {
            port.lock().ok()?.take().map(|(port, item)| work(port, item))
        });
        results.into_iter().flatten().collect()
    }
}
