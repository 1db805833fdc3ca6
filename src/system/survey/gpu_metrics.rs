//! The state of the xGMI links in amdgpu's `gpu_metrics` table. The layouts are those of the
//! kernel's `kgd_pp_interface.h`.

use super::cards::{LinkTraffic, XgmiState};

pub(super) const MAX_TABLE_BYTES: u64 = 16 << 10;
const LINKS: usize = 8;
const INACTIVE: u16 = 0;
const ACTIVE: u16 = 1;
/// From version 1.9 on, each field follows a tag that holds one of these.
const WIDTH_ID: u64 = 18;
const SPEED_ID: u64 = 19;
const READ_ID: u64 = 29;
const WRITTEN_ID: u64 = 30;
const STATUS_ID: u64 = 31;

/// `None` for a version that is not known, or that says nothing of the links.
pub(crate) fn xgmi(table: &[u8]) -> Option<XgmiState> {
    let (width, speed, status) = match table.get(2..4)? {
        [1, 4] => (52, 54, None),
        [1, 5] => (116, 118, None),
        [1, 6] => (64, 66, None),
        [1, 7 | 8] => (72, 74, Some(264)),
        [1, 9] => {
            (tagged(table, WIDTH_ID, 2)?, tagged(table, SPEED_ID, 2)?, tagged(table, STATUS_ID, 2))
        }
        _ => return None,
    };
    let word = |at: usize| Some(u16::from_le_bytes(*table.get(at..)?.first_chunk()?));
    // What the firmware does not report is all ones, as is the status of a disabled link.
    let value = |at| word(at).filter(|&value| value != 0 && value != u16::MAX).map(u32::from);
    let links = status.into_iter().flat_map(|at| (0..LINKS).map(move |link| at + 2 * link));
    let count = |state| links.clone().filter(|&at| word(at) == Some(state)).count() as u32;
    let (up, down) = (count(ACTIVE), count(INACTIVE));
    let state = XgmiState {
        lanes: value(width),
        gbit_per_s: value(speed),
        up: (up + down > 0).then_some(up),
        down,
    };
    (state != XgmiState::default()).then_some(state)
}

/// The links that have carried data. The table has entries for links that the card lacks, too.
pub(super) fn traffic(table: &[u8]) -> Option<Vec<LinkTraffic>> {
    let starts = match table.get(2..4)? {
        [1, 4] => [104, 168],
        [1, 5] => [176, 240],
        [1, 6] => [128, 192],
        [1, 7 | 8] => [136, 200],
        [1, 9] => [tagged(table, READ_ID, 8)?, tagged(table, WRITTEN_ID, 8)?],
        _ => return None,
    };
    let of_link = |link: usize| {
        let count =
            |start: usize| Some(u64::from_le_bytes(*table.get(start + 8 * link..)?.first_chunk()?));
        let [read, written] = starts.map(|start| count(start).filter(|&count| count != u64::MAX));
        let (read, written) = read.zip(written).filter(|&counts| counts != (0, 0))?;
        Some(LinkTraffic::of_kib(link as u32, read, written))
    };
    Some((0..LINKS).filter_map(of_link).collect())
}

/// Where the field with this ID starts, if its words have this many bytes.
fn tagged(table: &[u8], id: u64, word_bytes: usize) -> Option<usize> {
    let fields = u32::from_le_bytes(*table.get(4..)?.first_chunk()?);
    let mut at = 8;
    for _ in 0..fields {
        let tag = u64::from_le_bytes(*table.get(at..)?.first_chunk()?);
        let (bytes_each, count) = (1 << ((tag >> 20 & 0xf) / 2), (tag & 0x3ff) as usize);
        if tag >> 10 & 0x3ff == id {
            return (bytes_each == word_bytes).then_some(at + 8);
        }
        at += 8 + bytes_each * count;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(values: &[u16]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    #[test]
    fn a_tagged_table_is_read_by_its_tags() {
        let field = |id: u64, kind: u64, count: u64, bytes: Vec<u8>| {
            [(kind << 20 | id << 10 | count).to_le_bytes().to_vec(), bytes].concat()
        };
        let table = [
            vec![0, 0, 1, 9, 4, 0, 0, 0],
            field(6, 6, 1, vec![7; 8]),
            field(WIDTH_ID, 2, 1, words(&[16])),
            field(SPEED_ID, 2, 1, words(&[38])),
            field(STATUS_ID, 2, 8, words(&[0xffff, 1, 1, 0, 1, 1, 1, 1])),
        ];
        let state = xgmi(&table.concat()).unwrap();
        assert_eq!((state.gb_per_s(), state.up, state.down), (Some(76.0), Some(6), 1));
    }

    #[test]
    fn a_table_that_reports_nothing_has_no_state() {
        for version in 0..12 {
            assert_eq!(xgmi(&[&[0, 0, 1, version][..], &[0xff; 400]].concat()), None);
        }
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_give_at_most_eight_links(
            version in 4u8..10,
            rest in proptest::collection::vec(proptest::num::u8::ANY, 0..400),
        ) {
            let state = xgmi(&[&[0, 0, 1, version][..], &rest].concat()).unwrap_or_default();
            assert!(state.up.unwrap_or(0) + state.down <= LINKS as u32);
        }
    }
}
