//! The counters that tell of a bad cable or of congestion.

use std::collections::BTreeMap;

use super::{Sysroot, nics};

const PORT_COUNTERS: [&str; 10] = [
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_rcv_constraint_errors",
    "port_xmit_constraint_errors",
    "port_xmit_discards",
];

/// Each driver has its own names.
const HARDWARE_COUNTERS: [&str; 23] = [
    // mlx5
    "packet_seq_err",
    "out_of_sequence",
    "implied_nak_seq_err",
    "duplicate_request",
    "local_ack_timeout_err",
    "req_transport_retries_exceeded",
    "roce_adp_retrans",
    "rx_icrc_encapsulated",
    "np_cnp_sent",
    "np_ecn_marked_roce_packets",
    "rp_cnp_handled",
    // bnxt_re
    "to_retransmits",
    "seq_err_naks_rcvd",
    "max_retry_exceeded",
    "oos_drop_count",
    "rx_roce_errors",
    "rx_roce_discards",
    "tx_roce_errors",
    "tx_roce_discards",
    // rxe
    "out_of_seq_request",
    "rcvd_seq_err",
    "completer_retry_err",
    "retry_exceeded_err",
];

/// By their columns in `/proc/net/dev`.
const INTERFACE_COUNTERS: [(usize, &str); 4] =
    [(2, "rx_errors"), (3, "rx_dropped"), (10, "tx_errors"), (11, "tx_dropped")];

/// Values at one moment, by the kernel's names. One that cannot be read is left out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counters(BTreeMap<&'static str, u64>);

impl Counters {
    pub(crate) fn of_port(nic: &str, port: u32) -> Self {
        Self::read_port(&Sysroot::live(), nic, port)
    }

    /// Unlike sysfs, `/proc/net` follows the process into its network namespace.
    pub(crate) fn of_interface(name: &str) -> Self {
        Self::parse_interface(&std::fs::read_to_string("/proc/net/dev").unwrap_or_default(), name)
    }

    /// Those that are higher in `later`, and by how much.
    pub(crate) fn rises(&self, later: &Self) -> BTreeMap<String, u64> {
        let rise = |(&name, &before): (&&str, &u64)| {
            let rise = later.0.get(name)?.saturating_sub(before);
            (rise > 0).then(|| (name.into(), rise))
        };
        self.0.iter().filter_map(rise).collect()
    }

    fn read_port(root: &Sysroot, nic: &str, port: u32) -> Self {
        let port = nics::port_folder(nic, port);
        let files = PORT_COUNTERS.map(|name| ("counters", name));
        let files = files.into_iter().chain(HARDWARE_COUNTERS.map(|name| ("hw_counters", name)));
        let read = |(folder, name)| Some((name, root.number(&format!("{port}/{folder}/{name}"))?));
        Self(files.filter_map(read).collect())
    }

    fn parse_interface(table: &str, name: &str) -> Self {
        let row = table.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(':'));
        let read =
            |(column, name)| Some((name, row?.split_whitespace().nth(column)?.parse().ok()?));
        Self(INTERFACE_COUNTERS.into_iter().filter_map(read).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_tells_only_what_rose_and_was_there_both_times() {
        let folder = tempfile::tempdir().unwrap();
        let read_with = |files: &[(&str, u64)]| {
            for (file, value) in files {
                let path = folder.path().join("sys/class/infiniband/mlx5_0/ports/1").join(file);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, format!("{value}\n")).unwrap();
            }
            Counters::read_port(&Sysroot::at(folder.path()), "mlx5_0", 1)
        };
        let (rising, reset) = ("hw_counters/packet_seq_err", "counters/symbol_error");
        let before = read_with(&[(rising, 4), (reset, 9), ("counters/link_downed", 1)]);
        let after = read_with(&[(rising, 7), (reset, 0), ("counters/port_rcv_errors", 5)]);
        assert_eq!(before.rises(&after), [("packet_seq_err".into(), 3)].into());
    }

    #[test]
    fn an_interface_is_found_by_its_whole_name() {
        let table =
            |n| format!("eth10: 9 9 9 9 9 9 9 9 9 9 9 9\n eth1:5 6 0 {n} 0 0 0 0 7 8 {n} 0\n");
        let [before, after] = [1, 3].map(|n| Counters::parse_interface(&table(n), "eth1"));
        assert_eq!(
            before.rises(&after),
            [("rx_dropped".into(), 2), ("tx_errors".into(), 2)].into()
        );
    }
}
