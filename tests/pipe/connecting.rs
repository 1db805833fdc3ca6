//! How ranks find, admit and refuse one another.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use harness::{Finished, run, start};
use libtest_mimic::Trial;

use crate::rig::{self, BRIEF, assert_says, eventually, free_address, list, pipe};

pub fn all() -> Vec<Trial> {
    let mut all = crate::trials![true;
        a_host_name_works_and_the_caller_may_start_first,
        four_ranks_meet_at_one_listener,
        differing_plans_stop_both_sides,
        strangers_are_dropped_and_the_listener_keeps_waiting,
        a_listener_that_is_not_busmark_is_left,
        waiting_for_nobody_ends,
    ];
    all.extend(crate::trials![TcpListener::bind("[::1]:0").is_ok(); ipv6_works]);
    all.extend(crate::trials![*rig::HAS_NAMESPACES; two_network_namespaces_need_the_printed_token]);
    all
}

fn meet(listener: &str, caller: &str) -> [Finished; 2] {
    let caller = start(&mut pipe(caller));
    [run(&mut pipe(listener)), caller.finish()]
}

fn both_pass_at(address: &str) {
    let sides =
        meet(&format!("--listen {address} {BRIEF}"), &format!("--connect {address} {BRIEF}"));
    let [first, second] = sides.map(|side| side.exits(0).json());
    assert_eq!(first["tests"][0]["status"], "pass");
    assert_eq!((&first["tests"], &first["seed"]), (&second["tests"], &second["seed"]));
}

fn a_host_name_works_and_the_caller_may_start_first() {
    both_pass_at(&format!("localhost:{}", free_address().port()));
}

fn ipv6_works() {
    both_pass_at(&format!("[::1]:{}", free_address().port()));
}

fn four_ranks_meet_at_one_listener() {
    for rank in rig::start_ranks(4, BRIEF) {
        let report = rank.finish().exits(0).json();
        assert_eq!((list(&report["ranks"]).len(), rig::transfers(&report).count()), (4, 2));
    }
}

fn differing_plans_stop_both_sides() {
    let address = free_address();
    for side in
        meet(&format!("--listen {address} --size 1K"), &format!("--connect {address} --size 2K"))
    {
        side.is_refused_with("--size is 2048 on rank 1 and 1024 on rank 0");
    }
}

fn strangers_are_dropped_and_the_listener_keeps_waiting() {
    let address = free_address();
    let with_token = |role: &str, token: &str| {
        start(pipe(&format!("{role} {address} {BRIEF}")).env("BUSMARK_TOKEN", token))
    };
    let listener = with_token("--listen", "right");
    let _silent = eventually("the listener listens", || TcpStream::connect(address).ok());
    let mut talker = TcpStream::connect(address).unwrap();
    talker.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let mut challenge = Vec::new();
    talker.read_to_end(&mut challenge).unwrap();
    assert_eq!(challenge.len(), 24);
    with_token("--connect", "wrong").finish().is_refused_with("refused the token");
    with_token("--connect", "right").finish().exits(0);
    let listener = listener.finish().exits(0);
    assert_says(&listener, "it is not busmark");
    assert_says(&listener, "it has the wrong token");
}

fn a_listener_that_is_not_busmark_is_left() {
    let cases: [(&[u8], &str); 2] = [
        (b"SSH-2.0-some other server\r\n", "talks nonsense"),
        (b"busmark2 and then a challenge, and a proof that is made up", "could not prove"),
    ];
    for (speech, complaint) in cases {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = start(&mut pipe(&format!("--connect {}", listener.local_addr().unwrap())));
        let mut stream = listener.accept().unwrap().0;
        stream.write_all(speech).unwrap();
        assert_says(&caller.finish().exits(4), complaint);
    }
}

fn waiting_for_nobody_ends() {
    for (role, complaint) in [("--listen", "only 1 of 2 ranks"), ("--connect", "nobody answered")] {
        let alone = run(&mut pipe(&format!("{role} {} --timeout 100ms", free_address())));
        assert_says(&alone.exits(4), complaint);
    }
}

/// The far namespace belongs to a process that ends with the script's own.
const TWO_NAMESPACES: &str = r#"
    busmark=$1; log=$2; shift 2
    unshare --net sleep 120 >/dev/null 2>&1 & far=$!
    trap 'kill $far' EXIT
    while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
    there() { nsenter --target $far --net "$@"; }
    ip link add near type veth peer name far netns $far
    ip address add 10.7.0.1/24 dev near; ip link set near up
    there ip address add 10.7.0.2/24 dev far; there ip link set far up
    "$busmark" pipe --listen 10.7.0.1:7000 "$@" 2>"$log" & listener=$!
    until grep -q listening "$log"; do kill -0 $listener; sleep 0.01; done
    there "$busmark" pipe --connect 10.7.0.1:7000 "$@" || echo "without the token: $?" >&2
    there env $(grep -o 'BUSMARK_TOKEN=.*' "$log") "$busmark" pipe --connect 10.7.0.1:7000 "$@" >/dev/null
    wait $listener
"#;

fn two_network_namespaces_need_the_printed_token() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut shell = rig::isolated_shell(TWO_NAMESPACES);
    shell.env_remove("BUSMARK_TOKEN").arg(harness::binary()).arg(log.path());
    let finished = run(shell.args("--format json --size 1M --iterations 2".split(' '))).exits(0);
    assert_says(&finished, "without the token: 2");
    let summary = &finished.json()["pipe"]["transports"][0];
    assert_eq!([&summary["status"], &summary["details"]["peer"]], ["pass", "10.7.0.2"]);
}
