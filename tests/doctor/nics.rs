//! RDMA devices that are not what they seem.

use serde_json::json;

use crate::host::*;

const CONNECTX: [&str; 3] = ["0x15b3", "0x1021", "0x020700"];

fn add_nic(host: &Host, name: &str, route: &[&str], state: &str) {
    host.device(route, 0, CONNECTX, "mlx5_core");
    let nic = format!("sys/class/infiniband/{name}");
    host.link(
        format!("{nic}/device"),
        &format!("../../../bus/pci/devices/{}", route[route.len() - 1]),
    );
    for (file, text) in
        [("state", state), ("rate", "100 Gb/sec (4X EDR)"), ("link_layer", "InfiniBand")]
    {
        host.write(format!("{nic}/ports/1/{file}"), text);
    }
}

#[test]
fn an_nvswitchs_management_ports_are_no_nics() {
    let host = Host::nvidia();
    add_nic(&host, "mlx5_9", &["0000:00:09.0", "0000:71:00.0"], "4: ACTIVE");
    let count = || host.system()["nics"].as_array().unwrap().len();
    assert_eq!(count(), 3);
    host.write(pci("0000:71:00.0", "vpd"), b"\x82\x02\x00CX\x90\x0e\x00VA\x0bSMDL=SW_MNG\x78");
    assert_eq!(count(), 2);
}

#[test]
fn a_nic_whose_place_is_unknown_is_not_called_software() {
    let host = Host::nvidia();
    let table = host.remove("sys/class/infiniband/mlx5_0/device").run("topo").stdout;
    assert!(table.contains("mlx5_0") && !table.contains("software"), "{table}");
}

#[test]
fn only_ethernet_ports_are_judged_as_roce() {
    let host = Host::nvidia();
    host.remove("sys/class/infiniband/mlx5_1").write(format!("{PORT}/link_layer"), "Unknown");
    assert_eq!(host.finding("roce")["status"], "n/a");
}

#[test]
fn a_roce_port_needs_an_address_beyond_its_link() {
    let host = Host::nvidia();
    host.write(format!("{PORT}/gids/1"), "fe80:0000:0000:0000:a288:c2ff:fe12:3456");
    host.shows("roce", "warn", "only link-local");
    host.write(format!("{PORT}/gid_attrs/types/40"), "RoCE v2");
    host.write(format!("{PORT}/gids/40"), "0000:0000:0000:0000:0000:ffff:c000:0201");
    host.shows("roce", "pass", "RoCE v2");
}

#[test]
fn amdgpu_needs_a_kernel_that_was_built_for_dma_buf() {
    let (host, config) = (Host::amd(), "boot/config-6.8.0");
    host.write(
        config,
        "CONFIG_PCI=y\nCONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set\n",
    );
    host.shows("gpu-rdma", "warn", "built without CONFIG_DMABUF_MOVE_NOTIFY");
    host.write(config, "CONFIG_PCI=y\n").shows(
        "gpu-rdma",
        "warn",
        "built without CONFIG_PCI_P2PDMA",
    );
    host.remove(config).shows("gpu-rdma", "pass", "its build options cannot be read");
}

#[test]
fn a_bond_that_has_lost_a_link_warns() {
    let host = Host::nvidia();
    host.write(format!("{PORT}/gid_attrs/ndevs/0"), "bond0");
    for (file, text) in [
        ("bond0/bonding/mode", "802.3ad 4"),
        ("bond0/bonding/slaves", "eth0 eth1"),
        ("eth0/speed", "400000"),
        ("eth1/speed", "-1"),
    ] {
        host.write(format!("sys/class/net/{file}"), text);
    }
    host.shows("rdma-port", "warn", "only 1 of the 2 links of bond0 are up");
    host.write("sys/class/net/bond0/bonding/mode", "active-backup 1").shows(
        "rdma-port",
        "pass",
        "active",
    );
}

#[test]
fn a_ports_history_is_told() {
    let with = |counter, count: &str, status, words| {
        Host::nvidia().write(format!("{PORT}/counters/{counter}"), count).shows(
            "rdma-port",
            status,
            words,
        );
    };
    with("link_downed", "1", "pass", "active");
    with("link_downed", "40", "warn", "mlx5_0:1: 40 ");
    with("symbol_error", "65535", "warn", "at which the counter stops");
}

#[test]
fn a_rail_that_never_came_up_fails() {
    let host = Host::empty();
    for rail in 1..=5 {
        let at = |bus: u32, slot: u32| format!("0000:{rail}{bus}:0{slot}.0");
        let (port, switch) = (at(0, 1), at(1, 0));
        host.device(
            &[&port, &switch, &at(2, 0), &at(3, 0)],
            0,
            ["0x10de", "0x2330", "0x030200"],
            "nvidia",
        );
        let state = if rail == 4 { "1: DOWN" } else { "4: ACTIVE" };
        add_nic(&host, &format!("mlx5_{rail}"), &[&port, &switch, &at(2, 1), &at(4, 0)], state);
    }
    host.write("sys/class/infiniband/mlx5_4/node_guid", "a088:c203:0012:3456");
    host.shows("rdma-port", "fail", "it is the rail of 0000:43:00.0");
    let culprit = &host.run("doctor --format json").json()["culprits"][0];
    assert_eq!([&culprit["device"], &culprit["guid"]], ["mlx5_4", "a088:c203:0012:3456"]);
}

#[test]
fn without_a_nic_on_its_node_a_gpu_takes_one_on_its_socket() {
    let host = Host::nvidia();
    let node = "sys/devices/system/node/node2";
    host.write("sys/devices/system/node/online", "0-2").write(format!("{node}/cpulist"), "192-255");
    host.write("sys/devices/system/node/node1/cpulist", "128-191");
    host.write(format!("{CPUS}/cpu192/topology/physical_package_id"), "1");
    host.write(pci(GPUS[2], "numa_node"), "2");
    host.remove(format!("sys/bus/pci/devices/{}", NICS[1]));
    host.device(&["0000:c0:01.0", NICS[1]], 1, CONNECTX, "mlx5_core");
    assert_eq!(host.system()["gpus"][2]["nearest_nics"], json!([1]));
}
