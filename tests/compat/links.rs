//! Choosing the tool, by argument or by link.

use std::process::Command;

use harness::{busmark, run};

use crate::assert_holds;

#[test]
fn a_link_behaves_as_its_tool() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().join("bin");
    for _ in 0..2 {
        run(busmark("as --link").arg(&folder)).exits(0);
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 21);
    for (link, flag, words) in [
        ("nvbandwidth", "--list", "34, device_local_copy:"),
        ("bandwidthTest", "help", "in place of bandwidthTest"),
        ("rocm-bandwidth-test", "-q", "RocmBandwidthTest Version: 2.6.0"),
        ("all_gather_perf", "-h", "as nccl-tests 2.19 does"),
        ("NPmemcpy", "-h", "in place of NetPIPE"),
    ] {
        assert_holds(&run(Command::new(folder.join(link)).arg(flag)).exits(0).stdout, words);
    }
}

#[test]
fn a_real_tool_is_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("NPtcp"), "real").unwrap();
    run(busmark("as --link").arg(folder.path())).is_refused_with("NPtcp: it exists");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_unknown_tool_is_refused_with_the_known_ones() {
    run(&mut busmark("as iperf --time 1")).is_refused_with("no tool 'iperf'; `as` takes one of");
    run(&mut busmark("as")).is_refused_with("TOOL");
}
