//! What is refused on any host, with a NIC or without.

pub fn all() -> Vec<harness::Trial> {
    harness::trials![true; flags_that_cannot_take_effect_are_refused_by_name]
}

fn flags_that_cannot_take_effect_are_refused_by_name() {
    for (arguments, words) in [
        ("--verbs-form write", "--verbs-form would have no effect without --transport verbs"),
        ("--gid-index 3", "--gid-index would have no effect without --transport verbs"),
        ("--transport verbs --nic-chunk 4K", "--nic-chunk would have no effect"),
        ("--transport verbs --nic-chunk 0", "from 1 byte to 2 GiB"),
        ("--transport verbs --service-level 16", "--service-level"),
        ("--mtu 1K", "--mtu would have no effect without --transport verbs"),
        ("--transport verbs --mtu 1500", "an MTU is 256,"),
        ("--transport verbs --nic-port 0", "--nic-port"),
        ("--pkey 0x8001", "--pkey would have no effect without --transport verbs"),
        ("--transport verbs --pkey 0x8000", "a partition key is"),
        ("--transport verbs --ack-timeout 0", "--ack-timeout"),
        ("--transport verbs --gid-subnet 10.0.0.0/33", "a subnet is"),
        ("--transport verbs --gid-subnet 10.0.0.0/8 --gid-index 1", "cannot be used with"),
        ("--transport verbs --nics absent", "this host has"),
    ] {
        harness::run(&mut harness::busmark(&format!("pipe {arguments}"))).is_refused_with(words);
    }
}
