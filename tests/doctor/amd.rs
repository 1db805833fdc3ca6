//! AMD GPUs, as their driver really shows them.

use crate::host::*;

/// Version 1.7 of `gpu_metrics`, with the first links' states. The others are disabled.
fn metrics(lanes: u16, states: &[u16]) -> Vec<u8> {
    let mut table = [&[0, 0, 1, 7][..], &[0xff; 400]].concat();
    let mut set = |at: usize, value: u16| table[at..at + 2].copy_from_slice(&value.to_le_bytes());
    set(72, lanes);
    set(74, 32);
    states.iter().enumerate().for_each(|(link, &state)| set(264 + 2 * link, state));
    table
}

fn with_metrics(tables: [Vec<u8>; 3]) -> Host {
    let host = Host::amd();
    GPUS.iter().zip(tables).for_each(|(gpu, table)| _ = host.write(pci(gpu, "gpu_metrics"), table));
    host
}

#[test]
fn a_link_that_dropped_or_narrowed_after_boot_fails() {
    let good = || metrics(16, &[1, 1]);
    with_metrics([good(), good(), good()]).shows("xgmi", "pass", "2 links are up");
    with_metrics([good(), metrics(8, &[1, 1]), good()]).shows(
        "xgmi",
        "fail",
        "G1: its links run at x8",
    );

    // Both ends see it down, and the link between them is the one culprit.
    let host = with_metrics([metrics(16, &[1, 0]), good(), metrics(16, &[0, 1])]);
    let culprits = host.run("doctor --format json").exits(1).json()["culprits"].take();
    assert_eq!(culprits.as_array().unwrap().len(), 1);
    assert_eq!([&culprits[0]["device"], &culprits[0]["peer"]], ["G0", "G2"]);
}

#[test]
fn topo_shows_what_each_link_has_carried() {
    let mut table = metrics(16, &[1, 1]);
    // The KiB that the second link has read and written.
    table[144..152].copy_from_slice(&3_u64.to_le_bytes());
    table[208..216].copy_from_slice(&2048_u64.to_le_bytes());
    let host = with_metrics([table, metrics(16, &[1, 1]), metrics(16, &[1, 1])]);
    harness::assert_holds(
        &host.run("topo").stdout,
        "  1     read     3.0 KiB\n  1     written  2.0 MiB\n",
    );
    harness::assert_holds(&host.run("topo --format csv").stdout, "G0:1,,written_bytes,2097152\n");
}

#[test]
fn a_peer_without_a_rate_has_no_direct_link() {
    let host = Host::amd();
    for (node, peer) in [(0, 2), (2, 0)] {
        let link = format!("type 11\nnode_to {peer}\nmax_bandwidth 0");
        host.write(format!("{KFD}/{node}/io_links/{peer}/properties"), link);
    }
    host.shows("xgmi", "fail", "G0, G2: 1 of 2");
}

#[test]
fn links_are_counted_between_cards_however_those_are_partitioned() {
    let host = Host::amd();
    let cards = [0, 0, 0, 1, 1, 1, 2, 2];
    host.remove(KFD);
    for (node, card) in cards.into_iter().enumerate() {
        let location = (u32::from_str_radix(&GPUS[card][5..7], 16).unwrap() << 8) + node as u32 % 3;
        host.write(
            format!("{KFD}/{node}/properties"),
            format!("simd_count 152\nlocation_id {location}"),
        );
        for peer in (0..cards.len()).filter(|&peer| peer != node) {
            let link = format!("type 11\nnode_to {peer}\nmax_bandwidth 0");
            host.write(format!("{KFD}/{node}/io_links/{peer}/properties"), link);
        }
    }
    host.shows("xgmi", "pass", "G0, G1, G2: 2 links");
}

#[test]
fn errors_are_found_under_their_aca_names() {
    let host = Host::amd();
    host.remove(pci(GPUS[1], "ras/umc_err_count"))
        .write(pci(GPUS[1], "ras/aca_umc"), "ue: 7\nce: 0");
    host.write(pci(GPUS[1], "ras/aca_xgmi_wafl"), "ue: 9\nce: 0");
    host.shows("gpu-ecc", "warn", "G1: 7 ");
    host.shows("xgmi", "warn", "G1: 9 ");
}
