//! The ranks set up their ends, tell each other of them, and connect them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::executor::NicExecutor;
use super::inbound::{Inbound, PassiveEnds, Target};
use super::nic_context::{NicContext, QpEndpoint};
use super::port::{Path, PortAddress};
use super::region::Remote;
use super::schedule::{DEFAULT_CHUNK_BYTES, Schedule, share};
use super::traffic::{Flow, Lane, Traffic};
use super::{End, advice};
use crate::backends::transport::grace;
use crate::backends::{Executor, Failure, Shape};
use crate::error::{Error, Result};
use crate::flag::NIC_CHUNK;
use crate::plan::NicOptions;
use crate::ranks::Ranks;
use crate::system::System;
use crate::units::format_size;

/// What one rank tells another. All pass through rank 0, so a port is told only once.
#[derive(Clone, Default, Serialize, Deserialize)]
struct ConnectionInfo {
    ports: BTreeMap<u32, PortAddress>,
    endpoint_infos: Vec<EndpointInfo>,
}

/// An end: its transfer's number, whether it initiates, its NIC, its buffer and its queue pairs.
#[derive(Clone, Serialize, Deserialize)]
struct EndpointInfo(usize, bool, u32, Remote, Vec<u32>);

/// The other end of a transfer.
struct Peer<'a> {
    port: &'a PortAddress,
    buffer: Remote,
    pairs: &'a [u32],
}

/// By rank, transfer number and whether that end initiates.
type Peers<'a> = HashMap<(u32, usize, bool), Peer<'a>>;

/// The executors of this rank's ends. All ranks call it together, even those without any, and
/// either all succeed or all fail. An end that cannot be set up is among the executors' failures.
pub(crate) fn executors(
    ends: &[End],
    system: &System,
    options: &NicOptions,
    ranks: &Ranks,
) -> Result<Vec<Box<dyn Executor>>> {
    let mut by_nic: BTreeMap<u32, Vec<&End>> = BTreeMap::new();
    for end in ends {
        by_nic.entry(end.nic).or_default().push(end);
    }
    let mut passive = PassiveEnds::default();
    let nic_contexts = by_nic.iter().filter_map(|(&nic, ends)| {
        let made = NicContext::new(nic, ends, system, options, patience(ranks));
        or_failure(made, ranks.name(ranks.rank()), ends, &mut passive.failures).transpose()
    });
    let nic_contexts: Vec<_> = ranks.agree(nic_contexts.collect())?;
    let infos = ranks.exchange(
        (0..)
            .zip(infos(&nic_contexts, ranks.size()))
            .filter(|(_, info)| !info.ports.is_empty())
            .collect(),
    )?;
    // Agreeing also keeps any end from sending before its peer can receive.
    ranks.agree(connect(nic_contexts, passive, &peers(&infos), system, ranks))
}

/// Giving up ahead of the engine lets the other transfers go on.
fn patience(ranks: &Ranks) -> Duration {
    ranks.timeout() - grace(ranks.timeout())
}

/// A fault costs only these ends, whereas bad input ends the test.
fn or_failure<T>(
    result: Result<T>,
    place: String,
    ends: &[&End],
    failures: &mut Vec<Failure>,
) -> Result<Option<T>> {
    let Err(Error::Failed(why)) = result else { return result.map(Some) };
    let reason = Some(format!("{place}: {why}"));
    failures.extend(ends.iter().map(|end| Failure { job: end.job.index, reason: reason.clone() }));
    Ok(None)
}

fn infos(nic_contexts: &[NicContext], ranks: u32) -> Vec<ConnectionInfo> {
    let mut infos = vec![ConnectionInfo::default(); ranks as usize];
    for NicContext { nic, port, endpoints, .. } in nic_contexts {
        for QpEndpoint { end, pairs, buffer, .. } in endpoints {
            let Some(info) = infos.get_mut(end.peer_rank as usize) else { continue };
            info.ports.entry(*nic).or_insert_with(|| port.address.clone());
            let pairs = pairs.iter().map(|pair| pair.number()).collect();
            info.endpoint_infos.push(EndpointInfo(
                end.job.number,
                end.initiates,
                *nic,
                buffer.region.start,
                pairs,
            ));
        }
    }
    infos
}

fn peers(infos: &[(u32, ConnectionInfo)]) -> Peers<'_> {
    let mut peers = Peers::new();
    for &(rank, ref info) in infos {
        for EndpointInfo(number, initiates, nic, buffer, pairs) in &info.endpoint_infos {
            let peer = info.ports.get(nic).map(|port| Peer { port, buffer: *buffer, pairs });
            peers.extend(peer.map(|peer| ((rank, *number, *initiates), peer)));
        }
    }
    peers
}

fn connect(
    nic_contexts: Vec<NicContext>,
    mut passive: PassiveEnds,
    peers: &Peers,
    system: &System,
    ranks: &Ranks,
) -> Result<Vec<Box<dyn Executor>>> {
    let (mut executors, mut cpus, timeout) =
        (Vec::<Box<dyn Executor>>::new(), Vec::new(), patience(ranks));
    let deadline = Instant::now() + timeout / 2;
    passive
        .notes
        .extend(nic_contexts.iter().find_map(|context| advice::of_job_settings(&context.port)));
    let mut near_gpus = nic_contexts
        .iter()
        .filter(|context| context.endpoints.iter().any(|one| one.end.is_on_gpu()));
    passive.notes.extend(near_gpus.find_map(|context| advice::of_data_direct(context.port.device)));
    for NicContext { nic, port, completions, arrivals, flusher, endpoints } in nic_contexts {
        let here = format!("{} on {}", ranks.name(ranks.rank()), port.address.name);
        let (lanes, flows, failures, ends, on_gpus) = Default::default();
        let mut traffic = Traffic { lanes, flows, completions, timeout, failures };
        let mut inbound = Inbound { ends, on_gpus, flusher, arrivals, port: here.clone(), timeout };
        let mut shapes = Vec::new();
        for endpoint in endpoints {
            let (end, job) = (endpoint.end, endpoint.end.job.index);
            let peer = peers.get(&(end.peer_rank, end.job.number, !end.initiates));
            let Some(peer) = peer.filter(|peer| peer.pairs.len() == endpoint.pairs.len()) else {
                passive.failures.push(Failure { job, reason: None });
                continue;
            };
            let name = name_of(end, &here, &format!("{} on {}", end.peer_name, peer.port.name));
            let link = || {
                let path = port.path_to(peer.port)?.retried_until(deadline);
                let mut pairs = endpoint.pairs.iter().zip(peer.pairs);
                pairs.try_for_each(|(pair, &number)| pair.connect(&path, number))?;
                Ok((chunk_bytes(&endpoint, &path, &port.options)?, path))
            };
            let linked = or_failure(link(), name.clone(), &[end], &mut passive.failures);
            let Some((chunk_bytes, path)) = linked.map_err(|error| error.within(&name))? else {
                continue;
            };
            if end.is_on_gpu() && !end.holds_source {
                inbound.on_gpus.insert(job, endpoint.buffer.clone());
            }
            if end.initiates {
                shapes.push(shape(&endpoint, &path, chunk_bytes));
                add_flow(&mut traffic, endpoint, name, &path, peer.buffer, chunk_bytes);
            } else {
                let QpEndpoint { pairs, buffer: _buffer, .. } = endpoint;
                inbound.ends.insert(job, Target { pairs, _buffer, is_written: !end.holds_source });
            }
        }
        if !shapes.is_empty() {
            let cpu = polling_cpu(nic, system, ranks);
            cpus.push(cpu);
            executors.push(Box::new(NicExecutor::new(traffic, shapes, cpu)?));
        }
        passive.nics.push(inbound);
    }
    passive.notes.extend(advice::of_shared_cpus(&cpus));
    executors.push(Box::new(passive));
    Ok(executors)
}

fn operation(end: &End) -> &'static str {
    if end.initiates == end.holds_source { "write" } else { "read" }
}

fn name_of(end: &End, here: &str, there: &str) -> String {
    let (initiator, target) = if end.initiates { (here, there) } else { (there, here) };
    let way = if end.initiates == end.holds_source { "to" } else { "from" };
    format!("the RDMA {} by {initiator} {way} {target}", operation(end))
}

/// A size that the user gave is never cut down.
fn chunk_bytes(endpoint: &QpEndpoint, path: &Path, options: &NicOptions) -> Result<u64> {
    let (payload, pairs) = (&endpoint.end.job.payload, endpoint.pairs.len() as u32);
    let shares = (0..pairs).map(|pair| share(payload, pair, pairs));
    let longest = shares.map(|share| share.end - share.start).max().unwrap_or(0);
    let most = path.max_message_bytes();
    match options.nic_chunk {
        Some(bytes) if bytes.min(longest) > most => Err(Error::input(format!(
            "{NIC_CHUNK} is over the ports' limit of {} for a request",
            format_size(most)
        ))),
        bytes => Ok(bytes.unwrap_or(DEFAULT_CHUNK_BYTES.min(most)).min(longest).max(1)),
    }
}

fn shape(endpoint: &QpEndpoint, path: &Path, chunk_bytes: u64) -> Shape {
    let mut details = path.details();
    details.extend(endpoint.buffer.region.details());
    details.extend([
        ("operation", operation(endpoint.end).into()),
        ("chunk", chunk_bytes.to_string()),
    ]);
    Shape::new(endpoint.end.job, Some(endpoint.pairs.len() as u32), details)
}

fn add_flow(
    traffic: &mut Traffic,
    endpoint: QpEndpoint,
    name: String,
    path: &Path,
    peer: Remote,
    chunk_bytes: u64,
) {
    let QpEndpoint { end, pairs, depth, buffer } = endpoint;
    let (job, flow, count) = (end.job, traffic.flows.len(), pairs.len() as u32);
    traffic.lanes.extend((0..count).map(|pair| {
        let (share, passes) = (share(&job.payload, pair, count), job.transfer.tuning.passes());
        Lane {
            flow,
            pair: pair as usize,
            schedule: Schedule::new(share, chunk_bytes, passes, depth),
        }
    }));
    let writes = end.holds_source;
    let (bytes, mtu_bytes) = (job.transfer.bytes, path.mtu_bytes());
    traffic.flows.push(Flow {
        job: job.index,
        name,
        bytes,
        mtu_bytes,
        pairs,
        buffer,
        writes,
        peer_buffer: peer,
    });
}

/// A CPU of the NIC's node, counted from the last, since executor `C` counts from the first. The
/// NICs of a host's ranks get different ones while there are enough.
fn polling_cpu(nic: u32, system: &System, ranks: &Ranks) -> u32 {
    let node = system.nics[nic as usize].numa_node;
    let near = node.and_then(|node| system.numa_nodes.get(node as usize));
    let cpus: Vec<_> = match near.filter(|node| !node.cpus.is_empty()) {
        Some(node) => node.cpus.clone(),
        None => system.numa_nodes.iter().flat_map(|node| node.cpus.clone()).collect(),
    };
    let on_node = |count| system.nics.iter().take(count).filter(|n| n.numa_node == node).count();
    let turn = ranks.place_on_host() * on_node(usize::MAX) + on_node(nic as usize);
    cpus.into_iter().rev().cycle().nth(turn).unwrap_or(0)
}
