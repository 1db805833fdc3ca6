//! `check`: measure every path, measure the doubtful again, and look for causes.

mod attempts;
mod burn_in;
mod cluster;
mod collective;
mod fabric;
mod heartbeat;
mod member;
mod messages;
#[cfg(test)]
mod model;
mod node;
mod ports;
mod state;
#[cfg(test)]
mod tests;
mod workload;

use self::node::NodeCheck;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::check::Criteria;
use crate::plan::fabric::Transport;
use crate::ranks::Ranks;
use crate::report::PathKind;
use crate::session::{Context, Reports, Request};
use crate::system::System;

pub(crate) const ITERATIONS: u64 = 5;

pub(crate) fn default_settings() -> Settings {
    Settings { length: Length::Iterations(ITERATIONS), warmups: 1, ..Settings::default() }
}

/// The whole command on one rank. `select` leaves a snapshot the GPUs that take part.
pub(crate) fn check(
    request: &Request,
    mut criteria: Criteria,
    select: &dyn Fn(System) -> Result<System>,
    ranks: &Ranks,
    context: &mut Context,
) -> Result<Reports> {
    // Nodes are judged against one another, so all must be measured alike.
    let mut alike = request.common_options();
    alike.remove("seed");
    alike.extend(criteria.options());
    alike.remove("nccl-lib");
    for kind in [PathKind::Messages, PathKind::Fabric, PathKind::Collective] {
        alike.extend(criteria.leaves_out(kind).is_none().then(|| (kind.name(), "measured".into())));
    }
    // The ranks must agree on whether RDMA is tested between them.
    alike.extend(criteria.skips_nics().then(|| ("nic".into(), "skipped".into())));
    ranks.compare_plans("check", &alike)?;
    criteria.is_multi_rank = ranks.size() > 1;
    let is_asked_for = !criteria.transports.is_empty()
        || criteria.named_kinds().any(|kind| kind == PathKind::Fabric);
    let has_hosts = ranks.first_on_hosts().iter().any(|&first| first != 0);
    criteria.has_fabric =
        ranks.broadcast(&(has_hosts || is_asked_for && criteria.is_multi_rank))?;
    check_transports(&criteria, ranks)?;

    let mut whole = System::discover();
    // Before any GPU is opened, so that we are not among its users.
    whole.survey();
    let is_named = criteria.named_kinds().any(|kind| kind == PathKind::Collective);
    let with_gpus = ranks.reduce(u32::from(!whole.gpus.is_empty()), u32::saturating_add)?;
    criteria.has_gpu_nodes = ranks.broadcast(&(with_gpus > 1 && (has_hosts || is_named)))?;
    let planned =
        select(whole.clone()).and_then(|one| NodeCheck::plan(whole, one, request, criteria));
    let mut node = ranks.agree(planned)?;
    if request.dry_run {
        return Ok(Reports::of_one(node.list(), None));
    }
    if ranks.size() > 1 {
        let (criteria, settings) = (node.criteria.clone(), node.session.settings.clone());
        return Ok(cluster::run(&mut node, &criteria, settings, ranks, context));
    }
    node.keep_drafts(context);
    Ok(Reports::of_one(node.run(context), None))
}

fn check_transports(criteria: &Criteria, ranks: &Ranks) -> Result<()> {
    if let Some(why) =
        criteria.leaves_out(PathKind::Collective).filter(|_| criteria.nccl_lib.is_some())
    {
        return Err(Error::input(format!("--nccl-lib would have no effect: collective is {why}")));
    }
    if !criteria.transports.is_empty() && !criteria.measures_between_ranks(PathKind::Fabric) {
        let why = if criteria.has_fabric {
            "the fabric is left out"
        } else {
            "one rank has no fabric to test"
        };
        return Err(Error::input(format!("--transport would have no effect: {why}")));
    } else if criteria.transports.contains(&Transport::Mpi) && ranks.mpi().is_none() {
        return Err(Error::input(
            "--transport mpi needs ranks that MPI has joined, under mpirun or `srun --mpi=pmix`",
        ));
    }
    Ok(())
}
