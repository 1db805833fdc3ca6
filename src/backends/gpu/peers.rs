//! Which GPUs reach which others' memory. Without a switch, an NVIDIA GPU has at most eight peers
//! at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::card::Card;
use crate::error::Result;

/// Pairs of an accessing card and its peer, by their ordinals.
#[derive(Default)]
pub(super) struct Peers(BTreeMap<[u32; 2], [Arc<Card>; 2]>);

impl Peers {
    /// Notes that a test needs this pair.
    pub(super) fn add(&mut self, card: &Arc<Card>, peer: &Arc<Card>) {
        if card.gpu.ordinal != peer.gpu.ordinal {
            self.0.insert([card.gpu.ordinal, peer.gpu.ordinal], [card.clone(), peer.clone()]);
        }
    }

    /// Changing access is slow, so earlier tests' pairs stay enabled until they are in the way.
    pub(super) fn enable(&mut self, needed: &Self) -> Result<()> {
        if self.try_enabling(needed).is_ok() {
            return Ok(());
        }
        let unneeded = self.0.keys().filter(|pair| !needed.0.contains_key(*pair)).copied();
        for pair in unneeded.collect::<Vec<_>>() {
            // If this fails and matters, enabling says so.
            let _ = self.0.remove(&pair).map(|[card, peer]| card.disable_peer(&peer));
        }
        self.try_enabling(needed)
    }

    fn try_enabling(&mut self, needed: &Self) -> Result<()> {
        needed
            .0
            .values()
            .try_for_each(|[card, peer]| card.enable_peer(peer).map(|()| self.add(card, peer)))
    }
}
