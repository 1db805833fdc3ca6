//! Keeps the ranks of a test in step, and a failure on one from leaving the others waiting.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::ranks::{RankOptions, Ranks};

/// The ranks that measure together. A process that is alone never waits.
#[derive(Clone, Default)]
pub(super) struct Crew(pub Option<Ranks>);

impl Crew {
    /// The ranks that NICs connect through, if only this one.
    pub(super) fn ranks(&self, timeout: Duration) -> Result<Ranks> {
        let unaided = RankOptions::default();
        match &self.0 {
            Some(ranks) => Ok(ranks.clone()),
            None if unaided.launcher().is_none() => unaided.join(1, timeout),
            None => Err(Error::failed("this command cannot use NICs under an MPI launcher")),
        }
    }

    pub(super) fn with_timeout(&self, timeout: Duration) -> Self {
        Self(self.0.as_ref().map(|ranks| ranks.with_timeout(timeout)))
    }

    /// A barrier that merges every rank's value, or gives all the first rank's error.
    pub(super) fn merge<T: Serialize + DeserializeOwned + Clone>(
        &self,
        own: Result<T>,
        merge: impl Fn(T, T) -> T,
    ) -> Result<T> {
        let Some(ranks) = &self.0 else { return own };
        let all = ranks.gather(&own.as_ref().ok().cloned())?;
        let merged =
            all.and_then(|all| Option::<Vec<T>>::from_iter(all)?.into_iter().reduce(merge));
        match ranks.broadcast(&merged)? {
            Some(merged) => Ok(merged),
            None => ranks.agree(own).and(Err(Error::failed("a rank failed and did not say why"))),
        }
    }

    /// A barrier that succeeds only if every rank did.
    pub(super) fn agree<T>(&self, own: Result<T>) -> Result<T> {
        self.merge(own.as_ref().map(drop).map_err(Error::clone), |(), ()| ()).and(own)
    }

    pub(super) fn check_alive(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), Ranks::check_alive)
    }
}
