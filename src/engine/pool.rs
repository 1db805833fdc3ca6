//! Buffers that pass from one test to the next, since allocating and pinning take longer than
//! measuring.

use std::collections::HashMap;
use std::sync::Arc;

use crate::backends::{Memory, Provider, Request};
use crate::error::Result;
use crate::interrupt;

#[derive(Default)]
pub(super) struct Pool {
    held: Vec<(Request, Arc<dyn Memory>)>,
}

impl Pool {
    /// A buffer for each request. The rest are freed first, so a test needs only its own memory.
    pub(super) fn provide(
        &mut self,
        provider: &dyn Provider,
        requests: &[Request],
    ) -> Result<Vec<Arc<dyn Memory>>> {
        let mut spare: HashMap<_, Vec<_>> = HashMap::new();
        // One that is still shared belongs to work that was given up on, and may yet be written.
        for (request, memory) in self.held.drain(..).filter(|(_, m)| Arc::strong_count(m) == 1) {
            spare.entry(reuse_key(request)).or_default().push(memory);
        }
        let reuse = |request: &Request| spare.get_mut(&reuse_key(*request))?.pop();
        let reused: Vec<_> = requests.iter().map(reuse).collect();
        drop(spare);
        for (&request, memory) in requests.iter().zip(reused) {
            interrupt::check()?;
            self.held.push((request, memory.map_or_else(|| provider.allocate(request), Ok)?));
        }
        Ok(self.held.iter().map(|(_, memory)| memory.clone()).collect())
    }
}

/// Every GPU can use what was made for any of them, unless it is shared with other ranks.
fn reuse_key(request: Request) -> Request {
    Request { for_gpu: request.for_gpu.map(|gpu| request.sharing.map_or(0, |_| gpu)), ..request }
}
