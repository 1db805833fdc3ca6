//! The one rule for when a figure is behind those that should be level with it.

/// A speed under this share of its siblings' typical one is behind.
pub(super) const LEAST_SHARE_OF_TYPICAL: f64 = 0.9;
/// The same of their best, so that a slow majority cannot pass.
pub(super) const LEAST_SHARE_OF_BEST: f64 = 0.85;
/// In its place where healthy siblings may differ much, or their best may be an outlier itself.
pub(super) const LEAST_SHARE_OF_UNLIKE_BEST: f64 = 0.6;

/// Which of its siblings a speed is behind.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Behind {
    Typical,
    Best,
}

/// The speeds that a group of siblings is held against.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct ReferenceSpeeds {
    pub typical: f64,
    pub best: f64,
}

/// The upper median, so that the slower of two is measured against the faster. It sorts them.
pub(super) fn typical<T>(items: &mut [T], speed: impl Fn(&T) -> f64) -> &T {
    items.sort_by(|a, b| speed(a).total_cmp(&speed(b)));
    &items[items.len() / 2]
}

impl ReferenceSpeeds {
    /// `None` for fewer than two.
    pub(super) fn of(speeds: impl Iterator<Item = f64>) -> Option<Self> {
        let mut speeds = Some(Vec::from_iter(speeds)).filter(|speeds| speeds.len() > 1)?;
        Some(Self { typical: *typical(&mut speeds, |&speed| speed), best: *speeds.last()? })
    }

    pub(super) fn judge(self, speed: f64, are_unlike: bool) -> Option<Behind> {
        let of_best = if are_unlike { LEAST_SHARE_OF_UNLIKE_BEST } else { LEAST_SHARE_OF_BEST };
        let behind_typical =
            (speed < LEAST_SHARE_OF_TYPICAL * self.typical).then_some(Behind::Typical);
        behind_typical.or((speed < of_best * self.best).then_some(Behind::Best))
    }
}
