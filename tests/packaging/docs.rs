//! The `busmark` commands in the code blocks of README.md and docs/*.md.
//!
//! Each page's commands run in order in an empty folder, with the GPUs hidden and without a shell.
//! A page needs no markers, since busmark and the command itself tell what it needs:
//!
//! - It must exit with 0 or 1, or be refused for want of a GPU, NIC, rank or the reader's own file.
//! - A `.json` or `.cfg` file or a `folder/` that it reads is provided, unless the page made it.
//! - `check`, `peak` and `pipe` get a small size and few iterations, unless they have their own.
//! - Only its flags are checked if it has a program before `busmark` (`mpirun`, `sudo`), reaches
//!   other hosts, has a `--duration` or `--tests`, takes 90% of the memory, or has an absolute path
//!   or a shell's word.

use std::fs;
use std::path::Path;

use harness::{Trial, busmark, run, trial};

use crate::repository;
use crate::samples::{fixture, save};

const NOT_RUN_WITH: [&str; 7] =
    ["--listen", "--connect", "--duration", "--tests", "--mpi-lib", "netpipe", "90%"];
const LONG_BY_DEFAULT: [&str; 3] = ["check", "peak", "pipe"];
const BRIEF: [[&str; 2]; 2] = [["--iterations", "2"], ["--size", "64K"]];
const WANTS: [&str; 6] = ["GPU", "NIC", "rank", "MPI", "NUMA node", "No such file"];
const WRITES_NEXT_WORD: [&str; 4] = ["-o", "--output", "--failures", "--capture"];
const OPERATORS: [&str; 6] = ["|", "&", ";", ">", "<", "2>"];

pub fn trials() -> Vec<Trial> {
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain([repository().join("README.md")]);
    let pages =
        pages.filter(|page| page.is_file() && page.extension().is_some_and(|end| end == "md"));
    let with_commands = pages.filter_map(|page| {
        let commands = commands(&fs::read_to_string(&page).unwrap());
        let name = format!("commands_run_in_{}", page.file_stem()?.display());
        (!commands.is_empty()).then(|| trial(&name, true, move || run_page(&commands)))
    });
    let trials: Vec<_> = with_commands.collect();
    assert!(!trials.is_empty());
    trials
}

/// In an `sh` block any line is a command. In others, only one after a `$` prompt is.
fn commands(page: &str) -> Vec<Vec<String>> {
    let page = page.replace("\\\n", " ");
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let lines = blocks.flat_map(|(language, block)| {
        let is_shell = ["sh", "bash"].contains(&language);
        block.lines().filter_map(move |line| line.strip_prefix("$ ").or(is_shell.then_some(line)))
    });
    let is_a_call = |words: &Vec<String>| {
        words.iter().any(|word| word == "busmark") && !["cargo", "ln"].contains(&words[0].as_str())
    };
    lines.map(words).filter(is_a_call).collect()
}

fn words(line: &str) -> Vec<String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for c in line.chars() {
        let word = words.last_mut().unwrap();
        match (quote, c) {
            (None, '#') if word.is_empty() => break,
            (None, ' ') => words.push(String::new()),
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => word.push(c),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

fn run_page(commands: &[Vec<String>]) {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(repository().join("examples"), folder.path().join("examples"))
        .unwrap();
    for words in commands {
        let start = words.iter().position(|word| word == "busmark").unwrap() + 1;
        let length = words[start..]
            .iter()
            .take_while(|word| !OPERATORS.iter().any(|it| word.starts_with(it)))
            .count();
        let (arguments, rest) = words[start..].split_at(length);
        let is_foreign = |word: &String| {
            NOT_RUN_WITH.iter().any(|flag| word.starts_with(flag))
                || word.starts_with(['/', '~'])
                || word.contains('$')
                || word.contains('*') && !word.contains("->")
        };
        let line = words.join(" ");
        let variables: Vec<_> =
            words[..start - 1].iter().map_while(|it| it.split_once('=')).collect();
        if variables.len() < start - 1
            || arguments.iter().any(is_foreign)
            || rest.first().is_some_and(|it| it == "<")
        {
            let checked = run(busmark("").args(arguments).arg("--help").current_dir(&folder));
            assert_eq!(checked.status, Some(0), "{line}\n{}", checked.stderr);
            continue;
        }
        provide_inputs(arguments, folder.path());
        let mut command = busmark("");
        command.env("CUDA_VISIBLE_DEVICES", "").env("HIP_VISIBLE_DEVICES", "-1");
        command.args(arguments).envs(variables).current_dir(&folder);
        let has = |word: &str| arguments.iter().any(|given| given.starts_with(word));
        if arguments.first().is_some_and(|name| LONG_BY_DEFAULT.contains(&name.as_str())) {
            command.args(BRIEF.into_iter().filter(|[flag, _]| !has(flag)).flatten());
        }
        let finished = run(&mut command);
        // TransferBench's errors go to standard output.
        let errors = finished.stdout.lines().filter(|line| line.starts_with("[ERROR]"));
        let complaint = finished.stderr.clone() + &errors.collect::<String>();
        let is_excused = finished.status == Some(2)
            && !finished.stderr.contains("--help")
            && WANTS.iter().any(|want| complaint.contains(want));
        assert!(
            matches!(finished.status, Some(0 | 1)) || is_excused,
            "{line}\n{}",
            finished.stderr
        );
        if let [redirect, file, ..] = rest
            && redirect == ">"
            && !(is_excused || is_foreign(file) || file.contains('/'))
        {
            fs::write(folder.path().join(file), finished.stdout).unwrap();
        }
    }
}

fn provide_inputs(arguments: &[String], folder: &Path) {
    for pair in arguments.windows(2) {
        let (before, name, path) = (pair[0].as_str(), &pair[1], folder.join(&pair[1]));
        if WRITES_NEXT_WORD.contains(&before) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
        } else if name.ends_with('/') {
            for host in ["first", "second"] {
                // Only the reports of `check` make one page.
                let mut report =
                    fixture(if before == "report" { "check-h100.json" } else { "run-cpu.json" });
                report["host"] = host.into();
                save(&path, &format!("{host}.json"), &report);
            }
        } else if name.ends_with(".json") && !path.exists() {
            save(folder, name, &fixture("run-cpu.json"));
        } else if name.ends_with(".cfg") && !path.exists() {
            fs::write(path, "C0->C0->C0\n").unwrap();
        }
    }
}
