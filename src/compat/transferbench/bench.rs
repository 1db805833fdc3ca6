//! What every command works with: the devices, the variables and the console.

use super::cluster::{Cluster, Results};
use super::console::Console;
use super::figures::Measured;
use super::journal::{Journal, advanced_line};
use super::options::{Defaults, Options, WORD_BYTES};
use super::variables::Variables;
use super::{nics, results, storage, warnings};
use crate::engine::{Settings, Verify};
use crate::error::{Error, Result};
use crate::plan::{NicOptions, Test, Transfer};

pub(super) struct Bench<'a> {
    pub cluster: &'a Cluster,
    pub variables: &'a Variables,
    pub console: &'a Console,
    pub options: Options,
    dump: Option<Journal>,
}

/// Tests that have passed the checks. Each runs when its turn comes.
pub(super) struct Runs<'a> {
    /// Each with whether it is among those that cannot be checked.
    tests: std::vec::IntoIter<(Test, bool)>,
    /// Of those that can be, and of the others.
    results: [Results; 2],
    dump: Option<&'a Journal>,
}

impl Runs<'_> {
    pub(super) fn measure_next(&mut self) -> Result<Measured> {
        let missing = || Error::failed("a test gave no result");
        let (test, is_unchecked) = self.tests.next().ok_or_else(missing)?;
        if let Some(dump) = self.dump {
            dump.write(&advanced_line(&test.transfers))?;
        }
        Measured::new(
            test.transfers,
            self.results[usize::from(is_unchecked)].next().ok_or_else(missing)??,
        )
    }
}

pub(super) fn test_of(transfers: Vec<Transfer>) -> Test {
    Test { name: "a test".into(), transfers, ..Test::default() }
}

impl<'a> Bench<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        variables: &'a Variables,
        console: &'a Console,
        defaults: Defaults,
    ) -> Result<Self> {
        let options = Options::read(variables, defaults, cluster.first())?;
        let dump = options.dump_file.as_deref().map(|path| Journal::create(path, true));
        let dump = dump.transpose().map_err(|error| error.within("TB_DUMP_CFG_FILE"))?;
        Ok(Self { cluster, variables, console, options, dump })
    }

    pub(super) fn print(&self, text: impl AsRef<str>) -> Result<()> {
        self.console.print(text)
    }

    /// Lists the variables and warns of idle ones, so it comes after the last has been read.
    pub(super) fn introduce(&self, preset: Option<&str>) -> Result<()> {
        for remark in self.options.remarks.iter().chain(&self.variables.idle()) {
            self.console.remark(remark);
        }
        match self.options.hides_variables {
            true => Ok(()),
            false => self.print(self.variables.listing(preset, self.options.style.csv)),
        }
    }

    pub(super) fn start(&self, tests: impl IntoIterator<Item = Test>) -> Result<Runs<'_>> {
        self.start_with(self.options.settings.clone(), tests)
    }

    pub(super) fn start_with(
        &self,
        settings: Settings,
        tests: impl IntoIterator<Item = Test>,
    ) -> Result<Runs<'_>> {
        let mut tests: Vec<_> = tests.into_iter().collect();
        if tests.is_empty() || tests.iter().any(|test| test.transfers.is_empty()) {
            return Err(Error::input(
                "there is no transfer to run with these devices and variables",
            ));
        }
        for transfer in tests.iter_mut().flat_map(|test| &mut test.transfers) {
            if !transfer.bytes.is_multiple_of(WORD_BYTES.into()) {
                let bytes = transfer.bytes;
                return Err(Error::input(format!("{transfer}: {bytes} bytes is no multiple of 4")));
            }
            self.options.tune(transfer);
        }
        let is_unchecked = |test: &Test| storage::reads_unknown_data(test, &self.cluster.systems);
        let (unchecked, checked): (Vec<_>, Vec<_>) = tests.iter().cloned().partition(is_unchecked);
        if !unchecked.is_empty() {
            self.console.remark(
                "a test that reads a file or device that may not be written is not validated",
            );
        }
        let results = [
            self.prepare(settings.clone(), checked)?,
            self.prepare(Settings { verify: Verify::Off, ..settings }, unchecked)?,
        ];
        let flags: Vec<_> = tests.iter().map(is_unchecked).collect();
        let tests = Vec::from_iter(tests.into_iter().zip(flags)).into_iter();
        Ok(Runs { tests, results, dump: self.dump.as_ref() })
    }

    fn prepare(&self, settings: Settings, mut tests: Vec<Test>) -> Result<Results> {
        if tests.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let transfers = tests.iter_mut().flat_map(|test| &mut test.transfers);
        transfers.for_each(|transfer| self.options.count_in_blocks(transfer));
        // A seed of its own for each batch, so that none sends the data of another.
        let settings = Settings { seed: fastrand::u32(..), ..settings };
        (self.cluster.runner)(settings, &self.nics_for(&tests), &tests)
    }

    /// The session refuses NIC settings that have no effect, where TransferBench lets them be.
    fn nics_for(&self, tests: &[Test]) -> NicOptions {
        if tests.iter().flat_map(|test| &test.transfers).any(|t| t.route.mover.kind.is_nic()) {
            return self.options.nics.clone();
        }
        for name in nics::VARIABLES.into_iter().filter(|name| self.variables.is_set(name)) {
            self.console.remark(&format!("{name} has no effect on tests without a NIC"));
        }
        NicOptions::default()
    }

    pub(super) fn measure_all(&self, tests: Vec<Test>) -> Result<Vec<Measured>> {
        let count = tests.len();
        let mut runs = self.start(tests)?;
        (0..count).map(|_| runs.measure_next()).collect()
    }

    /// Runs a preset's only test, and shows it in full if asked to.
    pub(super) fn measure(&self, transfers: Vec<Transfer>, in_full: bool) -> Result<Measured> {
        let measured = self.start([test_of(transfers)])?.measure_next()?;
        if in_full {
            self.print(self.table(1, &measured) + "\n")?;
        }
        Ok(measured)
    }

    pub(super) fn table(&self, number: usize, measured: &Measured) -> String {
        results::render(number, measured, self.cluster, &self.options)
    }

    pub(super) fn warnings(&self, measured: &Measured) -> String {
        let warnings = warnings::all(measured, self.cluster);
        warnings.iter().map(|text| format!("[WARN] {text}\n")).collect()
    }

    /// For a sweep, whose table has no room for warnings.
    pub(super) fn remark_on_queues(&self, measured: &Measured) {
        let warnings = warnings::queues(&measured.transfers, self.cluster);
        warnings.iter().for_each(|text| self.console.remark(text));
    }
}
