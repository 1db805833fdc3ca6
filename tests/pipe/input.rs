//! What is refused, and why.

use libtest_mimic::Trial;

use crate::rig::pipe;

pub fn all() -> Vec<Trial> {
    crate::trials![true; bad_input_is_refused_by_name, a_port_in_use_is_named]
}

fn bad_input_is_refused_by_name() {
    let cases = [
        ("--transport carrier-pigeon", "tcp, shm, mpi"),
        ("--transport tcp,TCP", "names tcp twice"),
        ("--transport mpi", "needs a launcher"),
        ("--transport mpi --size 2G", "the limit for an MPI message"),
        ("--mpi-lib libmpi.so", "--mpi-lib would have no effect"),
        ("--mpi-form synchronous", "--mpi-form would have no effect"),
        ("--mpi-form blocking,preposted", "either blocking or preposted"),
        ("--transport shm --socket-buffer 64K", "--socket-buffer would have no effect"),
        ("--socket-buffer 0", "at least 1 byte"),
        ("--memory G0", "a tcp socket cannot take a GPU's memory"),
        ("--memory G0 --transport shm --pages small", "--pages would have no effect"),
        ("--memory G0 --cache cold", "--cache cold needs host memory"),
        ("--memory X1", "neither host nor a GPU's memory"),
        ("--size 0", "at least 1 byte"),
        ("--size 1024G", "the largest size that fits"),
        ("--size 18446744073709551615", "limit"),
        ("--repeats 0", "--repeats"),
        ("--send-offset 2M", "the limit is 1 MiB"),
        ("--ranks 3", "an even number of ranks"),
        ("--listen 7000", "no address with a port"),
        ("--connect ::1:7000", "[::1]:7000"),
        ("--connect 127.0.0.1:7000 --ranks 4", "cannot be used with"),
        ("-o /nonexistent/report.json", "cannot write"),
    ];
    for (arguments, words) in cases {
        harness::run(&mut pipe(arguments)).is_refused_with(words);
    }
}

fn a_port_in_use_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let refusal = format!("cannot listen on {address}");
    harness::run(&mut pipe(&format!("--listen {address}"))).is_refused_with(&refusal);
}
