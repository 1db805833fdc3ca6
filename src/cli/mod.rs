//! Arguments in, exit status out.

mod check;
mod collective;
mod compare;
mod completions;
mod doctor;
mod man;
mod memtest;
mod options;
mod overview;
mod peak;
mod pipe;
mod preset;
mod profile;
mod progress;
mod report;
mod run;
mod schema;
mod topo;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::exit_status;
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::report::Status;
use crate::watchdog::{self, Call};

/// Measures, verifies and explains the data paths of a GPU node or cluster.
#[derive(Parser)]
#[command(
    name = "busmark",
    version,
    max_term_width = 100,
    after_help = "Exit status: 0 all passed, 1 too slow or a rule failed, 2 bad input, 3 data \
                  corrupted,\n4 could not finish, 130 interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Arguments),
    Memtest(memtest::Arguments),
    Run(run::Arguments),
    Preset(preset::Arguments),
    Peak(peak::Arguments),
    Pipe(pipe::Arguments),
    Collective(collective::Arguments),
    Topo(topo::Arguments),
    Doctor(doctor::Arguments),
    Report(report::Arguments),
    Compare(compare::Arguments),
    Profile(profile::Arguments),
    As(crate::compat::Arguments),
    Schema(schema::Arguments),
    Man(man::Arguments),
    Completions(completions::Arguments),
}

impl Cli {
    fn execute(self) -> Result<Status> {
        match self.command {
            None => overview::execute(),
            Some(Command::Check(arguments)) => arguments.execute(),
            Some(Command::Collective(arguments)) => arguments.execute(),
            Some(Command::Memtest(arguments)) => arguments.execute(),
            Some(Command::Run(arguments)) => arguments.execute(),
            Some(Command::Preset(arguments)) => arguments.execute(),
            Some(Command::Peak(arguments)) => arguments.execute(),
            Some(Command::Pipe(arguments)) => arguments.execute(),
            Some(Command::Topo(arguments)) => arguments.execute(),
            Some(Command::Doctor(arguments)) => arguments.execute(),
            Some(Command::Report(arguments)) => arguments.execute(),
            Some(Command::Compare(arguments)) => arguments.execute(),
            Some(Command::Profile(arguments)) => arguments.execute(),
            Some(Command::As(arguments)) => arguments.execute(),
            Some(Command::Schema(arguments)) => arguments.execute(),
            Some(Command::Man(arguments)) => arguments.execute(),
            Some(Command::Completions(arguments)) => arguments.execute(),
        }
    }
}

/// The `busmark` binary. It reads the process's arguments and takes over its signals.
pub fn main() -> ExitCode {
    // NVIDIA's driver would keep the kernels that it compiles in the user's home folder.
    if std::env::var_os("CUDA_CACHE_DISABLE").or(std::env::var_os("CUDA_CACHE_PATH")).is_none() {
        crate::os::environment::set_if_single_threaded("CUDA_CACHE_DISABLE", "1");
    }
    // cuFile would leave its log in the working directory.
    if std::env::var_os("CUFILE_LOGFILE_PATH").is_none() {
        crate::os::environment::set_if_single_threaded("CUFILE_LOGFILE_PATH", "/dev/null");
    }
    watchdog::policy().timeout = Some(Settings::DEFAULT_TIMEOUT);
    let status = match crate::os::signals::install(Status::Interrupted.exit_status()) {
        Ok(()) => crate::compat::intercept(&std::env::args_os().collect::<Vec<_>>())
            .unwrap_or_else(|| exit_status(Cli::parse().execute())),
        Err(error) => exit_status(Err(Error::failed(format!("cannot handle signals: {error}")))),
    };
    if crate::backends::gpu::any_card_is_stuck() {
        signal_hook::low_level::exit(status.into());
    }
    // The drivers' exit handlers can hang too, and the outcome is settled by now.
    static EXIT: Call = Call::of_driver("exit");
    watchdog::policy().rescue = Some(Box::new(move |_, _| Ok(status)));
    watchdog::guard(&EXIT, || std::process::exit(status.into()))
}
