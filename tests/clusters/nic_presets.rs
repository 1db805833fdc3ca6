//! NIC transfers between made-up hosts, on the stand-in for libibverbs.

use harness::{Trial, run, trials};

use crate::rails::{Fabric, node};

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made(); messages_go_by_sends_and_by_writes]
}

fn messages_go_by_sends_and_by_writes() {
    let fabric = Fabric::new();
    let host = fabric.host(1, 1);
    for form in ["send", "write --memory G0"] {
        let line = format!("pipe --transport verbs --size 1M --format json --verbs-form {form}");
        let report = run(&mut host.busmark(&line)).exits(0).json();
        assert_eq!(report["tests"][0]["status"], "pass");
    }
}
