//! A node's check as a part of its cluster's.

use super::attempts::{ATTEMPTS, attempt_at};
use super::cluster::{Node, PortRole};
use super::collective::Across;
use super::node::{NodeCheck, NodeMeter, PAUSE};
use super::ports::{Opener, Ports};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::judge::check::amendment::Amendment;
use crate::judge::check::cause::Evidence;
use crate::judge::check::siblings::Lag;

use crate::plan::fabric::{Inventory, Transport};
use crate::ranks::Ranks;
use crate::report::{PathKind, PathVerdict, Report};
use crate::session::Context;

impl Node for NodeCheck {
    fn check(&mut self, context: &mut Context) {
        self.run(context);
        // The fabric, or another rank on this host, is measured next.
        self.wait_for_idle_gpus();
    }

    fn report(&self) -> Report {
        self.state.edit(|state| state.judged.clone()).unwrap_or_else(|| self.list())
    }

    fn drafter(&self) -> Box<dyn Fn(&Error) -> Report + Send> {
        let state = self.state.clone();
        Box::new(move |why| state.edit(|state| state.draft(why)).own)
    }

    fn inventory(&self, rank: u32) -> Inventory {
        let variable = |name| std::env::var(name).ok();
        // Slurm gives the switches from the top down, and then the node, whose name may have dots too.
        let parts = variable("SLURMD_NODENAME").map_or(1, |node| node.split('.').count());
        let switch = || {
            Some(variable("SLURM_TOPOLOGY_ADDR")?.rsplitn(parts + 1, '.').nth(parts)?.to_owned())
        };
        Inventory::of(&self.whole, rank, variable("BUSMARK_GROUP").or_else(switch))
    }

    fn measure_again(&mut self, lags: &[Lag], context: &mut Context) {
        let mut outcomes = self.state.edit(|state| state.measured.outcomes.clone());
        let place = |lag: &Lag| outcomes.iter().position(|one| one.path.name == lag.name);
        let lags: Vec<_> = lags.iter().filter_map(|lag| Some((place(lag)?, lag))).collect();
        // The copy within a memory judges its speed, and the load of a burn-in is made of other paths.
        let can_repeat = |kind| !matches!(kind, PathKind::MemoryTest | PathKind::AllAtOnce);
        let lags: Vec<_> =
            lags.into_iter().filter(|&(index, _)| can_repeat(outcomes[index].path.kind)).collect();
        for _ in 0..ATTEMPTS {
            let due: Vec<_> =
                lags.iter().filter(|(index, lag)| lag.holds_for(&outcomes[*index].path)).collect();
            if due.is_empty() || interrupt::check().is_err() {
                break;
            }
            std::thread::sleep(PAUSE);
            for &(index, _) in due {
                let planned = outcomes[index].planned.clone();
                if planned.test.is_none() {
                    continue;
                }
                if outcomes[index].path.kind == PathKind::Collective {
                    self.all_reduce_within(&mut outcomes, index, context, 1.0);
                    continue;
                }
                let hardware = self.session.hardware.clone();
                let mut meter = NodeMeter { node: self, context, overall: &|_| 1.0 };
                for (result, _) in attempt_at(&[&planned], &hardware.system, &mut meter, [1.0; 2]) {
                    context.test_finished(&result);
                    outcomes[index].add_attempt(result);
                }
            }
        }
        self.session.free_buffers();
        let system = &self.session.hardware.system;
        self.state.edit(|state| {
            for &(index, lag) in lags.iter().filter(|_| interrupt::check().is_ok()) {
                let outcome = &mut outcomes[index];
                outcome.path.cause = None;
                lag.judge(&mut outcome.path);
                if outcome.path.verdict > PathVerdict::Pass {
                    let evidence = Evidence {
                        diagnoses: &state.measured.diagnoses,
                        others_cpu_share: state.others_cpu_share,
                    };
                    evidence.explain_all(std::slice::from_mut(outcome), system);
                }
                state.measured.outcomes[index] = outcome.clone();
            }
            state.judged = Some(state.conclude());
        });
    }

    fn amend(&mut self, amendment: Amendment) {
        self.state.edit(|state| {
            state.amendments.push(amendment);
            state.judged = Some(state.conclude());
        });
    }

    fn test_collective(&self, ranks: &Ranks, context: &mut Context) -> Result<Across> {
        self.all_reduce_across(&self.report(), ranks, &mut |doing, done| {
            context.progress(doing, done)
        })
    }

    fn open_ports(&self, transport: Transport, role: PortRole, ranks: &Ranks) -> Result<Ports> {
        let PortRole { takes_part, floor, settings } = role;
        let opener = Opener { hardware: &self.session.hardware, settings, floor, takes_part };
        opener.open(transport, &self.inventory(ranks.rank()), ranks)
    }
}
