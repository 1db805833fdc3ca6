//! Standing in for other tools: their arguments become a plan, and its results their output.

mod bandwidth_test;
mod copies;
mod links;
mod meter;
mod nccl_tests;
mod netpipe;
mod nvbandwidth;
mod rocm_bandwidth_test;
mod transferbench;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use self::netpipe::Module;
use crate::commands::exit_status;
use crate::error::{Error, Result};
use crate::plan::collective::Collective;
use crate::report::Status;
use crate::text::quoted;

struct Tool {
    /// The name of its binary, and so of its link.
    name: &'static str,
    /// From the arguments after the program's name to the exit status.
    main: fn(&[String]) -> u8,
}

macro_rules! of_nccl_tests {
    ($collective:ident) => {
        Tool {
            name: nccl_tests::NAMES[Collective::$collective as usize],
            main: |all| exit_status(nccl_tests::main(Collective::$collective, all)),
        }
    };
}

const TOOLS: [Tool; 21] = [
    Tool { name: "TransferBench", main: transferbench::main },
    Tool { name: "nvbandwidth", main: |all| exit_status(nvbandwidth::main(all)) },
    Tool { name: "bandwidthTest", main: |all| exit_status(bandwidth_test::main(all)) },
    Tool { name: "rocm-bandwidth-test", main: rocm_bandwidth_test::main },
    Tool { name: "rocm_bandwidth_test", main: rocm_bandwidth_test::main },
    Tool { name: "NPmpi", main: |all| exit_status(netpipe::main(Module::Mpi, all)) },
    Tool { name: "NPtcp", main: |all| exit_status(netpipe::main(Module::Tcp, all)) },
    Tool { name: "NPibverbs", main: |all| exit_status(netpipe::main(Module::Verbs, all)) },
    Tool { name: "NPmemcpy", main: |all| exit_status(netpipe::main(Module::Memcpy, all)) },
    Tool { name: "NPdisk", main: |all| exit_status(netpipe::main(Module::Disk, all)) },
    Tool { name: "NPopenmpi", main: |all| exit_status(netpipe::debian_mpi(all)) },
    Tool { name: "NPmpich2", main: |all| exit_status(netpipe::debian_mpi(all)) },
    of_nccl_tests!(AllReduce),
    of_nccl_tests!(AllGather),
    of_nccl_tests!(ReduceScatter),
    of_nccl_tests!(AllToAll),
    of_nccl_tests!(Broadcast),
    of_nccl_tests!(Reduce),
    of_nccl_tests!(Gather),
    of_nccl_tests!(Scatter),
    of_nccl_tests!(SendReceive),
];

impl Tool {
    fn named(name: &OsStr) -> Option<&'static Self> {
        let name = if name.eq_ignore_ascii_case("netpipe") { "NPmpi".as_ref() } else { name };
        // Sites add this suffix to the builds of nccl-tests that have MPI.
        let plain = name
            .to_str()
            .and_then(|name| name.strip_suffix("_mpi"))
            .filter(|name| name.ends_with("_perf"));
        let name = plain.map_or(name, OsStr::new);
        TOOLS.iter().find(|tool| name.eq_ignore_ascii_case(tool.name))
    }

    fn run(&self, arguments: &[OsString]) -> u8 {
        let text = |argument: &OsString| {
            argument.clone().into_string().map_err(|raw| {
                Error::input(format!("{} is not UTF-8", quoted(&raw.to_string_lossy())))
            })
        };
        match arguments.iter().map(text).collect::<Result<Vec<_>>>() {
            Ok(arguments) => (self.main)(&arguments),
            Err(error) => exit_status(Err(error)),
        }
    }
}

/// Runs as another tool if the process's arguments ask for that: `busmark as TOOL`, or a link
/// under the tool's name. The rest of the arguments never reach busmark's own parser.
pub(crate) fn intercept(arguments: &[OsString]) -> Option<u8> {
    let (program, rest) = arguments.split_first()?;
    if let Some(tool) = Path::new(program).file_name().and_then(Tool::named) {
        return Some(tool.run(rest));
    }
    match rest {
        [command, name, rest @ ..] if command == "as" => Some(Tool::named(name)?.run(rest)),
        _ => None,
    }
}

/// Behave as another tool, for the scripts that call and parse it
///
/// A symbolic link to busmark under the tool's name does the same.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark as nvbandwidth -t host_to_device_memcpy_ce
  busmark as bandwidthTest --htod --csv
  busmark as --link ~/bin")]
pub(crate) struct Arguments {
    #[arg(
        value_name = "TOOL",
        help = format!("The tool, then its own arguments. One of {}", tool_names()),
        required_unless_present = "link",
        trailing_var_arg = true
    )]
    command: Vec<String>,

    /// Make a link to this binary under each tool's name in this folder
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    link: Option<PathBuf>,
}

impl Arguments {
    /// A tool that exists has been intercepted before this.
    pub(crate) fn execute(self) -> Result<Status> {
        let Some(folder) = &self.link else {
            let name = quoted(self.command.first().map_or("", String::as_str));
            return Err(Error::input(format!(
                "no tool {name}; `as` takes one of {}",
                tool_names()
            )));
        };
        links::make(folder, &TOOLS.map(|tool| tool.name))?;
        Ok(Status::Pass)
    }
}

fn tool_names() -> String {
    TOOLS.map(|tool| tool.name).join(", ")
}

/// Which release of a tool to stand in for, if `variable` names one.
fn chosen_release<T: Copy>(variable: &str, known: [(&str, T); 2]) -> Result<Option<T>> {
    let Some(text) = std::env::var_os(variable).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let [(older, _), (newer, _)] = known;
    let found = known.iter().find(|(name, _)| text == *name).map(|(_, release)| Some(*release));
    let text = quoted(&text.to_string_lossy());
    found.ok_or_else(|| Error::input(format!("{variable} is {older} or {newer}, not {text}")))
}

/// These tools average their samples, where busmark takes the median.
fn mean(values: &[f64]) -> f64 {
    if values.is_empty() { 0.0 } else { values.iter().sum::<f64>() / values.len() as f64 }
}

/// For an option that cannot change the result.
fn warn(text: &str) {
    tell("warning", text);
}

fn tell(label: &str, text: &str) {
    crate::console::tell(&format!("{label}: {text}"));
}

/// Parses a tool's arguments. `None` if they only asked for the help, which has been printed.
fn parse<T: clap::Parser>(tool: &str, arguments: &[String]) -> Result<Option<T>> {
    match T::try_parse_from([tool].into_iter().chain(arguments.iter().map(String::as_str))) {
        Ok(parsed) => Ok(Some(parsed)),
        Err(error) if error.use_stderr() => {
            Err(Error::input(error.to_string().trim_start_matches("error: ")))
        }
        Err(help) => crate::console::print(&help.to_string()).map(|()| None),
    }
}
