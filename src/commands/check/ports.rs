//! Opening a node's ports for the fabric test.

use std::rc::Rc;

use super::workload::probe_nic;
use crate::backends::Hardware;
use crate::backends::fabric::{Buffer, MpiStream, Stream, TcpPort, VerbsStream};
use crate::engine::Settings;
use crate::engine::fabric::{Meter, Streams, WINDOW};
use crate::error::{Error, Result};
use crate::judge::check::marks;
use crate::plan::check::nics;
use crate::plan::fabric::{Inventory, Transport};
use crate::plan::{Location, MemoryKind};
use crate::ranks::{Listener, Ranks};
use crate::report::CheckedPath;

/// The buffer of a port that CPUs drive.
const HOST_BYTES: u64 = 32 << 20;
/// That of a NIC holds what it can send in a window, within these.
const NIC_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=256 << 20;

/// A node's part in the test by one transport.
pub(super) struct Ports {
    pub meter: Box<dyn Meter>,
    pub states: Vec<PortState>,
    pub uses_gpus: bool,
}

#[derive(Clone)]
pub(super) enum PortState {
    /// With its path, which has its name, its limit and its marks.
    Ready(Box<CheckedPath>),
    /// With its name and the reason.
    Unusable(String, String),
    /// A NIC that is no rail, by its name.
    LeftOut(String),
    /// It is down, or another rank of this host tests it.
    Unused,
}

pub(super) struct Opener<'a> {
    pub hardware: &'a Rc<Hardware>,
    pub settings: Settings,
    /// The profile's floor, if it is meant for this transport.
    pub floor: Option<f64>,
    pub takes_part: bool,
}

impl Opener<'_> {
    /// All ranks call it together.
    pub(super) fn open(
        &self,
        transport: Transport,
        inventory: &Inventory,
        ranks: &Ranks,
    ) -> Result<Ports> {
        let memory = nics::host_memory(&self.hardware.system, None);
        let buffer = || Buffer::new(memory, HOST_BYTES, &**self.hardware);
        Ok(match (transport, ranks.mpi()) {
            (Transport::Verbs, _) => self.of_nics(inventory),
            (Transport::Mpi, Some(mpi)) => {
                self.of_host(transport, || Ok(MpiStream::new(mpi, buffer()?)))
            }
            _ => {
                let listener = Listener::open(ranks)?;
                let has_other_hosts =
                    ranks.reduce(ranks.place_on_host() == 0 && ranks.rank() > 0, |a, b| a || b)?;
                self.of_host(transport, || {
                    let listener = listener?;
                    if has_other_hosts
                        && listener.local_address().is_some_and(|ip| ip.is_loopback())
                    {
                        return Err(Error::failed(
                            "it joined the ranks over loopback, where other hosts cannot reach it",
                        ));
                    }
                    Ok(TcpPort::new(listener, buffer()?))
                })
            }
        })
    }

    fn ports<S: Stream + 'static>(
        &self,
        ports: Vec<(Option<S>, PortState)>,
        uses_gpus: bool,
    ) -> Ports {
        let (streams, states) = ports.into_iter().unzip();
        let meter = Box::new(Streams::new(streams, self.hardware.clone(), self.settings.clone()));
        Ports { meter, states, uses_gpus }
    }

    fn of_host<S: Stream + 'static>(
        &self,
        transport: Transport,
        open: impl FnOnce() -> Result<S>,
    ) -> Ports {
        let port = match self.takes_part.then(open) {
            None => (None, PortState::Unused),
            Some(Err(error)) => (None, PortState::Unusable(transport.name(), error.to_string())),
            Some(Ok(stream)) => {
                let path =
                    marks::of_fabric(transport.name(), None, stream.port().gbit_per_s, self.floor);
                (Some(stream), PortState::Ready(path.into()))
            }
        };
        self.ports(vec![port], false)
    }

    fn of_nics(&self, inventory: &Inventory) -> Ports {
        let system = &self.hardware.system;
        let (rails, gpus) = (nics::data_nics(system), nics::gpus_and_nics(system));
        let open = |name: &String| {
            let found = (0..).zip(&system.nics).find(|(_, nic)| nic.name == *name);
            let Some((index, nic)) = found.filter(|(_, nic)| self.takes_part && nic.is_active())
            else {
                return (None, PortState::Unused);
            };
            if !rails.contains(&index) && self.hardware.nic_options.nics.is_empty() {
                return (None, PortState::LeftOut(name.clone()));
            }
            let path = marks::of_fabric(name.clone(), Some(nic), None, self.floor);
            let in_window = path
                .limit
                .as_ref()
                .map_or(0.0, |limit| 1e9 * limit.gb_per_s * WINDOW.as_secs_f64());
            let bytes = (in_window as u64)
                .next_multiple_of(4096)
                .clamp(*NIC_BYTES.start(), *NIC_BYTES.end());
            let host = nics::host_memory(system, Some(nic));
            let gpu = gpus
                .iter()
                .find(|[_, own]| *own == index)
                .map(|&[gpu, _]| Location::new(MemoryKind::Device, gpu));
            let opened = probe_nic(nic, system, bytes).and_then(|()| {
                VerbsStream::open(nic, [gpu.unwrap_or(host), host], bytes, self.hardware)
                    .map_err(|error| error.to_string())
            });
            match opened {
                Ok(stream) => (Some(stream), PortState::Ready(path.into())),
                Err(why) => (None, PortState::Unusable(name.clone(), why)),
            }
        };
        let ports: Vec<_> = inventory.ports.iter().map(|port| open(&port.name)).collect();
        let uses_gpus =
            ports.iter().any(|(stream, _)| stream.as_ref().is_some_and(VerbsStream::is_on_gpu));
        self.ports(ports, uses_gpus)
    }
}
