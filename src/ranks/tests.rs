//! The collectives, among threads that are joined over loopback.

use std::time::Duration;

use super::tcp::Star;
pub(crate) use super::tcp::{AuthListener, Wait};
use super::{Member, Network, Ranks};
use crate::error::Error;
use crate::os::net::tcp_info;

/// Rank 0, which waits at `listener` for the others, on a made-up host.
pub(crate) fn host(listener: AuthListener, size: u32, wait: Wait) -> Ranks {
    introduce(Star::with_token("key", size).host(listener, wait).unwrap(), wait)
}

pub(crate) fn join(address: &str, place: (u32, u32), wait: Wait) -> Ranks {
    introduce(
        Star::connect(address, "key".into(), Some(place), AMPLE).unwrap(),
        Wait { time: AMPLE, ..wait },
    )
}

fn introduce(star: Star, wait: Wait) -> Ranks {
    let (absent, own) =
        (star.absent_ranks(wait.time), Member::made_up(format!("node{:04}", star.rank)));
    let ranks = Ranks::new(star.rank, star.size, Network::Tcp(Box::new(star)), wait.time);
    ranks.world.lost.borrow_mut().extend(absent);
    Ranks { tolerates_loss: wait.tolerates_absence, ..ranks }
        .introduce(own, &[], wait.time)
        .unwrap()
}

/// The bytes that have crossed this rank's control connections, both ways.
pub(crate) fn control_bytes(ranks: &Ranks) -> u64 {
    let Network::Tcp(star) = &ranks.world.network else { return 0 };
    star.streams().map(tcp_info).map(|info| info.acknowledged_bytes + info.received_bytes).sum()
}

/// What each of `size` ranks returns, in order.
fn on_ranks<T: Send>(size: u32, work: impl Fn(Ranks) -> T + Sync) -> Vec<T> {
    on_some_ranks(1..size, size, Wait { time: AMPLE, tolerates_absence: false }, work)
}

fn on_some_ranks<T: Send>(
    others: impl Iterator<Item = u32>,
    size: u32,
    wait: Wait,
    work: impl Fn(Ranks) -> T + Sync,
) -> Vec<T> {
    let listener = AuthListener::open("127.0.0.1:0").unwrap();
    let (address, work) = (&listener.address.to_string(), &work);
    std::thread::scope(|scope| {
        let others: Vec<_> = others
            .map(|rank| scope.spawn(move || work(join(address, (rank, size), wait))))
            .collect();
        let root = work(host(listener, size, wait));
        [root].into_iter().chain(others.into_iter().map(|thread| thread.join().unwrap())).collect()
    })
}

const AMPLE: Duration = Duration::from_secs(60);

fn check_collectives(ranks: Ranks) {
    let (rank, all) = (ranks.rank(), || 0..ranks.size());
    assert_eq!(ranks.gather(&rank), Ok((rank == 0).then(|| all().collect())));
    assert_eq!(ranks.broadcast(&(rank + 7)), Ok(7));
    assert_eq!(ranks.all_gather(&rank), Ok(all().collect()));
    let received = ranks.exchange(all().map(|to| (to, 10 * rank + to)).collect());
    assert_eq!(received, Ok(all().map(|from| (from, 10 * from + rank)).collect()));
    assert_eq!(ranks.all_gather_alike(&(rank % 2)), Ok(all().map(|rank| rank % 2).collect()));
    assert_eq!(ranks.reduce(rank, u32::max), Ok(ranks.size() - 1));
    let long = "x".repeat(1 << 20);
    assert_eq!(ranks.broadcast(&long), Ok(long));
    assert_eq!(ranks.barrier(), Ok(()));
}

#[test]
fn collectives_work_alone_and_among_five() {
    check_collectives(Ranks::connect(0, 1, Network::Alone, AMPLE).unwrap());
    on_ranks(5, check_collectives);
}

#[test]
fn one_rank_s_error_reaches_all_and_leaves_them_in_step() {
    let errors = on_ranks(3, |ranks| {
        let own = if ranks.rank() == 2 { Err(Error::input("no such GPU")) } else { Ok(()) };
        let error = ranks.agree(own).unwrap_err();
        ranks.barrier().map(|()| error).unwrap()
    });
    for error in errors {
        let Error::Input(text) = error else { panic!("{error:?}") };
        assert!(text.starts_with("rank 2 (") && text.ends_with("no such GPU"), "{text}");
    }
}

#[test]
fn a_rank_that_vanishes_is_named_to_all() {
    let results = on_ranks(4, |ranks| if ranks.rank() == 2 { Ok(()) } else { ranks.barrier() });
    for rank in [0, 1, 3] {
        let text = results[rank].clone().unwrap_err().to_string();
        assert!(text.contains("rank 2") && text.contains("is gone"), "{text}");
    }
}

#[test]
fn a_message_of_another_type_is_a_protocol_error() {
    let results = on_ranks(2, |ranks| match ranks.rank() {
        0 => ranks.all_gather(&1).map(drop),
        _ => ranks.all_gather(&"one".to_owned()).map(drop),
    });
    assert!(results.iter().all(|one| one.clone().unwrap_err().to_string().contains("nonsense")));
}

#[test]
fn a_tolerant_command_goes_on_without_the_absent_and_the_dead() {
    let wait = Wait { time: Duration::from_secs(3), tolerates_absence: true };
    let results = on_some_ranks([1, 3, 4].into_iter(), 5, wait, |ranks| {
        let sum = (ranks.rank() != 3).then(|| ranks.reduce(ranks.rank(), |a, b| a + b).unwrap());
        (sum, Vec::from_iter(ranks.lost().values().map(Error::to_string)))
    });
    assert_eq!(Vec::from_iter(results.iter().map(|one| one.0)), [Some(5), Some(5), None, Some(5)]);
    let [absent, dead] = &results[0].1[..] else { panic!("{results:?}") };
    assert!(
        absent.starts_with("rank 2 never arrived") && dead.starts_with("rank 3"),
        "{absent}, {dead}"
    );
}

#[test]
fn a_subset_numbers_its_ranks_anew() {
    let results = on_ranks(4, |ranks| {
        let all =
            ranks.subset(&[0, 3]).map(|pair| pair.all_gather(&pair.name(pair.rank())).unwrap());
        ranks.barrier().map(|()| all.map(|names| names.join(", "))).unwrap()
    });
    let both = Some("rank 0 (node0000), rank 3 (node0003)".to_owned());
    assert_eq!(results, [both.clone(), None, None, both]);
}
