//! Runs a case's tests, and fills its matrices.

use super::Options;
use super::cases::{Case, Heading, Pattern};
use super::cells::{Cells, opposite};
use super::figures::{Matrix, Reading};
use super::machine::Machine;
use super::output::{Event, Output};
use crate::compat::meter::Meter;
use crate::error::Result;
use crate::plan::{self, Transfer};
use crate::report::{self, Status};

pub(super) struct Suite<'a> {
    pub meter: Meter,
    machine: &'a Machine,
    options: &'a Options,
    /// With one GPU, the cases for all GPUs are the very transfers of those for one. They share
    /// the measurement.
    earlier: Vec<(&'a [Transfer], report::Test)>,
}

impl<'a> Suite<'a> {
    pub(super) fn new(meter: Meter, machine: &'a Machine, options: &'a Options) -> Self {
        Self { meter, machine, options, earlier: Vec::new() }
    }

    fn measure(&mut self, case: &Case, test: &'a plan::Test) -> Result<Option<report::Test>> {
        if self.options.disable_cache || case.is_multinode {
            return self.meter.measure(test);
        }
        // A case that is named twice runs twice.
        if !self.earlier.iter().any(|(same, it)| *same == test.transfers && it.name == test.name)
            && let Some((_, result)) = self.earlier.iter().find(|(same, _)| *same == test.transfers)
        {
            let shared = report::Test { name: test.name.clone(), ..result.clone() };
            self.earlier.push((&test.transfers, shared.clone()));
            return Ok(Some(shared));
        }
        let result = self.meter.measure(test)?;
        self.earlier.extend(result.clone().map(|result| (&test.transfers[..], result)));
        Ok(result)
    }

    pub(super) fn run(&mut self, case: &Case, cells: &'a Cells, output: &mut Output) -> Result<()> {
        let (Self { machine, options, .. }, is_bisect) = (&*self, case.pattern == Pattern::Bisect);
        let (machine, options) = (*machine, *options);
        output.add(&Event::Running(&case.name))?;
        let label = |rank| {
            format!("{}->{}", machine.padded(rank), machine.padded(opposite(rank, cells.rows)))
        };
        let empty = |Heading { key, title }| Matrix {
            key,
            title,
            rows: vec![vec![None; cells.columns as usize]; cells.rows as usize],
            labels: (0..cells.rows).filter(|_| is_bisect).map(label).collect(),
            variation: None,
        };
        let mut matrices: Vec<_> = case.headings().into_iter().map(empty).collect();
        let (mut failure, mut variations) = (None, Vec::new());
        for ([row, column], planned) in &cells.tests {
            let Some(result) = &self.measure(case, planned)? else {
                failure = Some("a copy corrupted its data or did not finish");
                // What keeps one rank from mapping memory would be told again for every pair.
                if case.is_multinode && self.meter.last_status == Status::Error {
                    break;
                }
                continue;
            };
            let reading = Reading { case, options, planned, result };
            for (number, figure) in reading.figures().into_iter().enumerate() {
                let (matrix, row) = if is_bisect { (0, number) } else { (number, *row as usize) };
                matrices[matrix].rows[row][*column as usize] = Some(figure);
            }
            variations.extend(reading.variation());
            if options.verbose {
                output.add(&Event::Samples(reading.sample_lines()))?;
            }
        }
        if let Some(last) = matrices.last_mut() {
            last.variation = variations.into_iter().reduce(f64::max);
        }
        output.add(&Event::Measured { case, matrices, failure })
    }
}
