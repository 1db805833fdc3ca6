//! What the targets in `fuzz/` call. Each panics on a defect, and tells whether its input was
//! accepted.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use clap::ValueEnum;
use serde_json::json;

pub use crate::ranks::tcp::fuzzing::wire;

use crate::error::{Error, Result};
use crate::judge::compare::{self, Against, Digest, Names};
use crate::judge::doctor::{Diagnosis, examine};
use crate::plan::language::{Inventory, Script, to_line};
use crate::plan::{Tuning, validate};
use crate::report::{Command, Report};
use crate::system::{Source, System};
use crate::{Format, text};

/// A larger test is only expanded and checked, since the rest would slow the search.
const MAX_REPLAYED_TRANSFERS: usize = 256;

/// A transfer file: parsed, expanded and checked for one rank and for two, and printed again.
pub fn transfers(input: &[u8]) -> bool {
    let text = text::decode(input).map_err(Error::input);
    let Some(script) = accepted(text.and_then(|text| Script::from_text("t.cfg", &text))) else {
        return false;
    };
    let is_valid_on = |ranks| {
        let systems = vec![node(); ranks];
        let inventory = Inventory::of(&systems);
        let expand = |script: &Script| script.expand(&inventory, &[4096], Tuning::default());
        let Some(tests) = accepted(expand(&script)) else { return false };
        for test in tests.iter().filter(|test| test.transfers.len() <= MAX_REPLAYED_TRANSFERS) {
            let line = to_line(test, ranks > 1);
            let again = Script::from_text("line", &line).and_then(|script| expand(&script));
            assert!(again.is_ok_and(|again| again[0].transfers == test.transfers), "{line}");
            validate::warnings(test, &systems);
        }
        let shares = script.expand_share(&inventory, &[4096], Tuning::default(), 0);
        let totals = shares.iter().flatten().map(|share| share.total);
        assert!(totals.eq(tests.iter().map(|test| test.transfers.len())));
        let verdicts = [
            validate::check(&tests, &systems, &inventory),
            validate::check_memory(&tests, &systems[0], 0, 4096),
        ];
        verdicts.map(accepted).iter().all(Option::is_some)
    };
    is_valid_on(1) | is_valid_on(2)
}

/// A saved report: opened, rendered in every format, and compared with itself made slower.
pub fn report(input: &[u8]) -> bool {
    let text = text::decode(input).map_err(Error::input);
    let Some(report) = accepted(text.and_then(|text| Report::from_json(&text))) else {
        return false;
    };
    render_all(&report);
    let mut other = Report { host: "other".into(), ..report.clone() };
    other.system.kernel.push('+');
    for transfer in other.tests.iter_mut().flat_map(|test| &mut test.transfers).step_by(2) {
        transfer.gb_per_s = transfer.gb_per_s.map(|rate| rate / 2.0);
    }
    let names = Names::default();
    let digests = [&report, &report, &other].map(|one| Digest::of(one.host.clone(), one, &names));
    let baselines = [&digests[..1], &digests[1..]].map(|old| Against::Baselines(old, true));
    for against in baselines.into_iter().chain([Against::EachOther, Against::History]) {
        let mut comparison = Report::new(Command::Compare, System::default());
        if accepted(compare::fill(&mut comparison, &digests, against, 0.05)).is_some() {
            render_all(&comparison);
        }
    }
    true
}

/// A capture in the notation of `fuzz/README.md`: surveyed, judged, and shown by both commands.
pub fn sysfs(input: &[u8]) -> bool {
    let root = tempfile::tempdir().expect("a temporary folder");
    unpack(input, root.path());
    let source = Source { sysroot: Some(root.path().into()), ..Source::default() };
    let Some((system, remark)) = accepted(source.survey(Default::default)) else { return false };
    let mut report = Report::new(Command::Topo, system);
    render_all(&report);
    report.findings = examine(&report.system, None).iter().map(Diagnosis::finding).collect();
    report.command = "doctor".into();
    render_all(&report);
    remark.is_none() && !report.system.nics.is_empty()
}

/// A launcher's variables, one `NAME=VALUE` a line.
pub fn launcher(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let variable = |name: &str| {
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    [None, Some(4)]
        .map(|ranks| {
            accepted(crate::ranks::rendezvous::Rendezvous::from_environment(&variable, ranks))
                .inspect(|found| {
                    assert!(
                        found.rank < found.size
                            && found.port > 0
                            && found.address().contains(&found.host)
                    );
                    assert!([0, found.size as usize].contains(&found.hosts.len()));
                })
                .is_some()
        })
        .contains(&true)
}

/// What NCCL has logged.
pub fn nccl_log(input: &[u8]) -> bool {
    let transports =
        crate::backends::collective::log::transports_in(&String::from_utf8_lossy(input));
    assert!(
        transports.iter().all(|name| !name.is_empty() && *name == text::printable(name)),
        "{transports:?}"
    );
    !transports.is_empty()
}

/// amdgpu's table of that name.
pub fn gpu_metrics(input: &[u8]) -> bool {
    let state = crate::system::survey::gpu_metrics::xgmi(input);
    state
        .inspect(|state| {
            assert!(state.up.unwrap_or(0) + state.down <= 8 && state.gb_per_s() != Some(0.0))
        })
        .is_some()
}

/// A file can only be refused as bad input.
fn accepted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_eq!(error.exit_status(), 2, "{error:?}")).ok()
}

pub(crate) fn render_all(report: &Report) {
    for &format in Format::value_variants() {
        let text = report.render(format);
        assert!(!text.contains('\x1b'), "{format:?} can steer a terminal");
        assert!(format != Format::Html || !text.contains("<script"));
    }
}

/// Two NUMA nodes, two GPUs and two NICs.
pub(crate) fn node() -> System {
    let numa_node = |id: u32| {
        json!({ "id": id, "cpus": [id], "cores": 1, "memory_allowed": true,
                "available_bytes": 1 << 30, "nearest_nics": [id] })
    };
    let gpu = |ordinal: u32| {
        json!({ "ordinal": ordinal, "vendor": "amd", "numa_node": ordinal, "copy_engines": 2,
                "memory_bytes": 1 << 30, "runs_kernels": true, "managed_memory": ordinal == 0,
                "nearest_nics": [ordinal, 1 - ordinal], "peers": [{}, { "access": true }] })
    };
    let nic = json!({ "ports": [{ "state": "ACTIVE" }] });
    let system = json!({
        "numa_nodes": [numa_node(0), numa_node(1)], "gpus": [gpu(0), gpu(1)], "nics": [nic, nic],
        "gpu_runtime": { "vendor": "amd" },
    });
    serde_json::from_value(system).expect("a snapshot")
}

/// Whatever cannot be made is left out.
fn unpack(input: &[u8], root: &Path) {
    let path = |bytes| Path::new(OsStr::from_bytes(bytes));
    let (mut folder, mut links) = (Path::new(""), Vec::new());
    for line in input.split(|&byte| byte == b'\n') {
        let Some(sign) = line.iter().position(|byte| b"=>".contains(byte)) else {
            folder = path(line);
            continue;
        };
        let (file, value) = (folder.join(path(&line[..sign])), &line[sign + 1..]);
        if !file.components().all(|part| matches!(part, Component::Normal(_))) {
            continue;
        }
        let _ = file.parent().map(|parent| fs::create_dir_all(root.join(parent)));
        if line[sign] == b'>' {
            links.push((path(value), root.join(file)));
        } else if file.ends_with("config") {
            let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
            let _ = fs::write(root.join(file), Vec::from_iter(value.chunks(2).filter_map(byte)));
        } else {
            let text = value.iter().map(|&byte| if byte == b'|' { b'\n' } else { byte });
            let _ = fs::write(root.join(file), Vec::from_iter(text));
        }
    }
    // Links come last, and only in real folders, so that nothing is written through one.
    links.retain(|(_, link)| link.parent().is_some_and(Path::is_dir));
    links.into_iter().for_each(|(target, link)| drop(std::os::unix::fs::symlink(target, link)));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A seed named `odd-*` need only do no harm. Any other must still get through.
    fn replay(folder: &str, target: fn(&[u8]) -> bool) {
        let seeds = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let seeds: Vec<_> = seeds.collect();
        assert!(!seeds.is_empty());
        for seed in seeds {
            println!("{}", seed.display());
            let is_odd = seed.file_name().unwrap().as_bytes().starts_with(b"odd-");
            assert!(target(&fs::read(&seed).unwrap()) || is_odd, "it is no longer accepted");
        }
    }

    #[test]
    fn transfer_seeds() {
        replay("fuzz/seeds/transfers", transfers);
    }

    #[test]
    fn wire_seeds() {
        replay("fuzz/seeds/wire", wire);
    }

    #[test]
    fn report_seeds() {
        replay("tests/reports/fixtures", report);
    }

    #[test]
    fn seeds_of_the_small_parsers() {
        replay("fuzz/seeds/launcher", launcher);
        replay("fuzz/seeds/nccl_log", nccl_log);
        replay("fuzz/seeds/gpu_metrics", gpu_metrics);
    }

    #[test]
    fn sysfs_seeds() {
        replay("fuzz/seeds/sysfs", sysfs);
    }
}
