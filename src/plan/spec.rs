//! A transfer as a report spells it. The transfer language's own parser would need the devices of
//! every rank, which a report does not hold.

use super::{ExecutorKind, MemoryKind};

/// A rank, a letter and an index, such as `R1G0`.
pub(crate) type Word = (u32, Option<(char, u32)>);

pub(crate) struct Spec {
    pub sources: Vec<Word>,
    /// `None` for a transport of `pipe`.
    pub mover: Option<Word>,
    pub destinations: Vec<Word>,
}

impl Spec {
    /// Reads `C0->D0->G0`, or `pipe`'s `R0<-tcp->R1`.
    pub(crate) fn read(spec: &str) -> Option<Self> {
        let (sources, rest) = spec.split_once(['-', '<'])?;
        let (mover, destinations) = rest.rsplit_once("->")?;
        let mover =
            mover.strip_prefix('>').and_then(|mover| words(mover.split([':', '.']).next()?)?.pop());
        Some(Self { sources: words(sources)?, mover, destinations: words(destinations)? })
    }

    /// The rank and the index of each GPU that moves it, or that one of its memories belongs to.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = (u32, u32)> {
        let gpu = |&(rank, device): &Word, is_of_gpu: fn(char) -> Option<bool>| {
            device.and_then(|(letter, index)| is_of_gpu(letter)?.then_some((rank, index)))
        };
        let memories = self.sources.iter().chain(&self.destinations).filter_map(move |word| {
            gpu(word, |letter| MemoryKind::from_letter(letter).map(MemoryKind::is_indexed_by_gpu))
        });
        memories.chain(self.mover.and_then(|word| {
            gpu(&word, |letter| ExecutorKind::from_letter(letter).map(ExecutorKind::is_gpu))
        }))
    }
}

pub(crate) fn executor(spec: &str) -> Option<ExecutorKind> {
    ExecutorKind::from_letter(Spec::read(spec)?.mover?.1?.0)
}

/// Whether a transfer touches one device alone, so that its traffic is the load on that memory.
pub(crate) fn is_within_a_memory(spec: &str) -> bool {
    let Some((Spec { sources, mover: Some((rank, Some((_, index)))), destinations }, kind)) =
        Spec::read(spec).zip(executor(spec))
    else {
        return false;
    };
    let is_own = |memory: MemoryKind| match kind {
        ExecutorKind::Cpu => !memory.is_indexed_by_gpu() && memory != MemoryKind::Storage,
        _ => kind.is_gpu() && memory.is_on_gpu(),
    };
    sources.iter().chain(&destinations).all(|&(own_rank, device)| {
        device.is_some_and(|(letter, own_index)| {
            (own_rank, own_index) == (rank, index)
                && MemoryKind::from_letter(letter).is_some_and(is_own)
        })
    })
}

fn words(mut text: &str) -> Option<Vec<Word>> {
    let mut words: Vec<Word> = Vec::new();
    while !text.is_empty() && text != "N" {
        let mut chars = text.chars();
        let (letter, rest) = (chars.next()?, chars.as_str());
        let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
        let number = rest[..digits].parse().ok()?;
        match words.last_mut() {
            _ if letter == 'R' => words.push((number, None)),
            Some((_, device @ None)) => *device = Some((letter, number)),
            _ => words.push((0, Some((letter, number)))),
        }
        text = &rest[digits..];
    }
    Some(words)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_devices_work_on_its_own_memory_is_within_it() {
        for spec in ["G1->G1:4->G1", "N->C0->H0", "R2G0->R2D0.1->R2F0", "G0->T0->N"] {
            assert!(super::is_within_a_memory(spec), "{spec}");
        }
        for spec in [
            "C0->G0->G0",
            "G0->C0->G0",
            "S0->F0->C0",
            "C0->I0->C0",
            "R0G0->R0G0->R1G0",
            "R0<-tcp->R1",
        ] {
            assert!(!super::is_within_a_memory(spec), "{spec}");
        }
    }
}
