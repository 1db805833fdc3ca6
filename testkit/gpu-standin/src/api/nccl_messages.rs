//! The messages between the ranks of NCCL: in memory within a process, and as files between two.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::io::Write;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// That of the communicator.
    pub id: u64,
    pub from: usize,
    pub to: usize,
    pub is_local: bool,
}

pub struct Messages {
    /// Each with the GPU that sent it.
    waiting: BTreeMap<Route, VecDeque<(usize, Vec<u8>)>>,
    /// How many files this process has sent or received.
    files: BTreeMap<Route, u64>,
}

impl Messages {
    pub const fn new() -> Self {
        Self { waiting: BTreeMap::new(), files: BTreeMap::new() }
    }

    fn next_file(&self, route: Route) -> PathBuf {
        let (Route { id, from, to, .. }, number) = (route, self.files.get(&route).unwrap_or(&0));
        std::env::temp_dir().join(format!("nccl-standin-{id:x}-{from}-{to}-{number}"))
    }

    pub fn send(&mut self, route: Route, gpu: usize, bytes: Vec<u8>) {
        if route.is_local {
            return self.waiting.entry(route).or_default().push_back((gpu, bytes));
        }
        let file = self.next_file(route);
        let part = file.with_extension("part");
        fs::write(&part, bytes).and_then(|()| fs::rename(part, file)).expect("a temporary file");
        *self.files.entry(route).or_default() += 1;
        log_connection(route);
    }

    pub fn has_come(&self, route: Route) -> bool {
        match route.is_local {
            true => self.waiting.get(&route).is_some_and(|all| !all.is_empty()),
            false => self.next_file(route).exists(),
        }
    }

    /// The GPU that sent it, if that is one of this process, and its bytes.
    pub fn receive(&mut self, route: Route) -> (Option<usize>, Vec<u8>) {
        if let Some((gpu, bytes)) = self.waiting.get_mut(&route).and_then(VecDeque::pop_front) {
            return (Some(gpu), bytes);
        }
        let file = self.next_file(route);
        *self.files.entry(route).or_default() += 1;
        (
            None,
            fs::read(&file)
                .and_then(|bytes| fs::remove_file(file).map(|()| bytes))
                .expect("it has come"),
        )
    }
}

/// The line of NCCL 2.28.
fn log_connection(Route { from, to, .. }: Route) {
    let is_off = std::env::var("NCCL_IB_DISABLE").is_ok_and(|value| value == "1");
    let network = if is_off { "Socket" } else { "IB" };
    let open = |path| fs::File::options().append(true).open(path).ok();
    let is_logged = std::env::var("NCCL_DEBUG_SUBSYS").ok().is_none_or(|topics| {
        topics.split(',').any(|topic| ["INIT", "NET", "ALL"].contains(&topic))
    });
    if let Some(mut log) = std::env::var_os("NCCL_DEBUG_FILE").filter(|_| is_logged).and_then(open)
    {
        let _ = writeln!(
            log,
            "NCCL INFO Channel 00/0 : {from}[0] -> {to}[0] [send] via NET/{network}/0"
        );
    }
}
