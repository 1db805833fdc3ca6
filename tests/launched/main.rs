//! The stand-ins that a launcher starts: NetPIPE, and nvbandwidth and TransferBench under MPI.

mod nvbandwidth;
#[allow(dead_code, reason = "only its launchers are used here")]
#[path = "../pipe/rig.rs"]
mod ranks;
#[path = "../standin/rig.rs"]
mod rig;

use std::process::Command;

use harness::{Finished, assert_holds, busmark};

use crate::ranks::Mpi;

/// Runs it in a folder of its own, and gives the words of each line of `np.out` too.
fn run(command: &mut Command) -> (Finished, Vec<Vec<String>>) {
    let folder = tempfile::tempdir().unwrap();
    let finished = harness::run(command.current_dir(folder.path()));
    let table = std::fs::read_to_string(folder.path().join("np.out")).unwrap_or_default();
    (
        finished,
        table.lines().map(|line| line.split_whitespace().map(String::from).collect()).collect(),
    )
}

fn launched(ranks: u32, variables: &[String], arguments: &str) -> Command {
    Mpi::Open.launch_any(ranks, variables, &format!("as {arguments}"))
}

fn sizes(table: &[Vec<String>]) -> Vec<u64> {
    table.iter().map(|row| row[0].parse().unwrap()).collect()
}

/// The rate is the bits of all streams over the time, and lies between the lowest and the highest.
#[track_caller]
fn assert_adds_up(table: &[Vec<String>], streams: f64) {
    assert!(!table.is_empty());
    for row in table {
        let numbers: Vec<f64> = row.iter().map(|word| word.parse().unwrap()).collect();
        let [bytes, gbps, lowest, highest, microseconds] = numbers[..] else { panic!("{row:?}") };
        let rate = |microseconds: f64| streams * bytes * 8e-3 / microseconds;
        assert!(microseconds > 0.0 && lowest <= gbps && gbps <= highest, "{row:?}");
        assert!(rate(microseconds + 0.005) - 0.001 <= gbps, "{row:?}");
        assert!(gbps <= rate(microseconds - 0.005) + 0.001, "{row:?}");
    }
}

fn nptcp_prints_netpipe_s_lines_and_table() {
    let (finished, table) = run(&mut busmark("as NPtcp --start 65536 --end 100000 --repeats 5"));
    assert_eq!(sizes(&table), [65533, 65536, 65539, 98301, 98304, 98307]);
    assert_adds_up(&table, 1.0);
    let text = finished.exits(0).stdout;
    assert!(text.starts_with("\n      Clock resolution ~ "), "{text}");
    assert_holds(&text, "7 trials for each message size\n  1:  65.533 KB         5 times -->  ");
    assert_holds(&text, "secs\n\nCompleted with        max bandwidth  ");
}

fn fac2_doubles_and_bidir_counts_both_ways() {
    let (finished, table) =
        run(&mut busmark("as NPtcp -quicker -fac2 -bidir -start 5000 -end 20000"));
    assert_holds(&finished.exits(0).stdout, "  3:  20.000 KB ");
    assert_eq!(sizes(&table), [10_000, 20_000, 40_000]);
    assert_adds_up(&table, 1.0);
}

fn npmemcpy_copies_reads_and_writes() {
    for operation in ["memcpy", "dcopy", "dread", "dwrite"] {
        let arguments = format!("as NPmemcpy --{operation} --quicker --start 100000 --end 150000");
        let (finished, table) = run(&mut busmark(&arguments));
        finished.exits(0);
        assert_eq!(sizes(&table), [100_000, 150_000]);
        assert_adds_up(&table, 1.0);
    }
}

fn under_mpi_the_rate_is_that_of_all_ranks() {
    let brief = "--quick --repeats 4 --start 65536 --end 65536 --printhostnames";
    for (ranks, tool, streams) in
        [(4, "netpipe --async --sync --anysource", 2.0), (3, "NPmemcpy", 3.0)]
    {
        let (finished, table) = run(&mut launched(ranks, &[], &format!("{tool} {brief}")));
        assert_eq!(finished.exits(0).stdout.matches(" is on host ").count(), ranks as usize);
        assert_adds_up(&table, streams);
    }
}

fn a_damaged_message_is_counted_and_exits_3() {
    let wrapper = format!("LD_PRELOAD={}", harness::test_library("faulty-mpi").display());
    let variables = [wrapper, "FAULTY_MPI=flip:0:30".into()];
    let brief = "NPmpi --quicker --repeats 16 --start 4096 --end 6144";
    let (finished, table) = run(&mut launched(2, &variables, &format!("{brief} --integrity")));
    assert_holds(&finished.exits(3).stderr, "corrupted the data\n  bits:");
    let lines: Vec<_> = table.iter().map(|row| row.join(" ")).collect();
    assert_eq!(lines, ["4096 bytes 16 times 1 failures", "6144 bytes 16 times 0 failures"]);
    let (finished, table) = run(&mut launched(2, &variables, brief));
    assert_holds(&finished.exits(3).stdout, "  0.000  bps  in    0.000 nsecs   1 failures\n");
    assert_eq!(table[0][1], "0.000");
}

/// NetPIPE 3 counts 2^20 bits to the Mb.
fn netpipe_3_s_letters_give_its_lines_and_table() {
    let (finished, table) =
        run(&mut launched(2, &[], "NPmpi -l 65536 -u 131072 -n10 -p 0 -aSz -O 1,3"));
    let Finished { stdout, stderr, .. } = finished.exits(0);
    assert_eq!((sizes(&table), stdout.as_str()), (vec![65_536, 98_304, 131_072], ""));
    assert_holds(&stderr, "Now starting the main loop\n  0:   65536 bytes     10 times -->  ");
    for row in table {
        let [bytes, mbps, seconds] = [0, 1, 2].map(|column| row[column].parse::<f64>().unwrap());
        assert!((bytes * 8.0 / (mbps * 1_048_576.0) - seconds).abs() < 6e-9, "{row:?}");
        assert_holds(&stderr, &format!("-->  {mbps:8.2} Mbps in "));
    }
    let wrapper = format!("LD_PRELOAD={}", harness::test_library("faulty-mpi").display());
    let variables = [wrapper, "FAULTY_MPI=flip:0:30".into()];
    let (finished, table) = run(&mut launched(2, &variables, "NPopenmpi -i -n 16 -l 4096 -u 6144"));
    let stderr = finished.exits(3).stderr;
    assert_holds(&stderr, "  0:    4096 bytes     16 times -->  Integrity check failed");
    assert_holds(&stderr, "  1:    6144 bytes     16 times -->  Integrity check passed");
    assert_eq!(table, [["6144", "16"]]);
}

fn a_transmitter_of_netpipe_3_has_the_results_of_its_pair() {
    for (mode, ways) in [("-r", 1), ("-s", 1), ("-2 -b 65536", 2)] {
        let both =
            format!("as NPtcp -l 1000 -u 2000 -p 0 -P {} {mode}", ranks::free_address().port());
        let side = |flags: &str| {
            let mut command = busmark(&format!("{both} {flags}"));
            run(command.env_remove("BUSMARK_TOKEN"))
        };
        let [(receiver, nothing), (transmitter, table)] = std::thread::scope(|scope| {
            ["", "-h 127.0.0.1 -n 7"]
                .map(|flags| scope.spawn(move || side(flags)))
                .map(|one| one.join().unwrap())
        });
        assert_holds(&receiver.exits(0).stderr, "listening on 127.0.0.1:");
        assert_holds(&transmitter.exits(0).stderr, "  2:    2000 bytes      7 times -->  ");
        assert_eq!(
            (sizes(&table), nothing.len()),
            ([1000, 1500, 2000].map(|bytes| bytes * ways).into(), 0)
        );
    }
}

fn npdisk_leaves_the_named_file_and_its_folder_as_they_were() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (name, theirs) = (folder.path().join("data"), folder.path().join("data.n0"));
    std::fs::write(&theirs, "precious").unwrap();
    for direction in ["--write", "--read"] {
        let mut command =
            busmark(&format!("as NPdisk --binary {direction} --end 16384 --repeats 4 --datafile"));
        let (finished, table) = run(command.arg(&name));
        assert_holds(&finished.exits(0).stdout, "  1:   4.096 KB         4 times -->  ");
        assert_eq!(sizes(&table), [4096, 8192, 12_288, 16_384]);
        assert_adds_up(&table, 1.0);
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(std::fs::read_to_string(theirs).unwrap(), "precious");
}

fn npdisk_has_no_rate_for_a_lost_write() {
    let mut command =
        busmark("as NPdisk --binary --start 65536 --end 65536 --repeats 4 --datafile");
    command.arg(concat!(env!("CARGO_TARGET_TMPDIR"), "/data"));
    command.env("LD_PRELOAD", harness::test_library("faulty-io")).env("FAULTY_IO", "lost:2");
    let (finished, table) = run(&mut command);
    assert_holds(&finished.exits(3).stderr, "missing: 64 KiB at offset 65536");
    assert_eq!(table[0][..2], ["65536", "0.000"]);
}

fn bad_input_is_named() {
    for (arguments, words) in [
        ("NPtcp --burst", "--burst is not supported"),
        ("NPtcp --workload daxpy", "--workload is not supported"),
        ("NPtcp --async", "NPtcp takes no option 'async'"),
        ("NPtcp --stream --bidir", "exclude each other"),
        ("NPtcp --start 9 --end 8", "beyond --end"),
        ("NPtcp --repeats 0", "--repeats takes a number from 1"),
        ("NPtcp --end --quick", "--end needs a value"),
        ("NPtcp --end 1 -o missing/np.out", "cannot write missing/np.out"),
        ("NPibverbs --mtu 1500", "--mtu: an MTU is 256,"),
        ("NPtcp --port 1", "NPtcp takes no option 'port'"),
        ("NPmpi", "mpirun"),
        ("NPmemcpy --soffset 1", "to be equal"),
        ("NPtcp -B", "-B is not supported"),
        ("NPtcp -l 9 -u 8", "-l 9 is beyond -u 8"),
        ("NPtcp -O 1,x", "-O takes a number from 0"),
        ("NPtcp -P 65536", "-P takes a number from 1 to 65535"),
        ("NPmpi -h node1", "NPmpi takes no option 'h'"),
        ("NPdisk", "NPdisk needs --binary"),
        ("NPdisk --double", "--double is not supported"),
        ("NPdisk --binary --end 4000", "a multiple of 4096"),
        ("NPdisk --binary --datafile missing/data", "there is no folder missing"),
    ] {
        run(&mut busmark(&format!("as {arguments}"))).0.is_refused_with(words);
    }
}

fn transferbench_prints_on_the_first_rank_only() {
    let mut command = launched(2, &[], "transferbench cmdline 64K 1 1 C0 C0 C0");
    let text = harness::run(&mut command).exits(0).stdout;
    assert_eq!(text.matches("(Multi-node via MPI)").count(), 1, "{text}");
    assert_holds(&text, "R1C0");
}

fn bad_input_is_told_once_for_all_ranks() {
    for (arguments, status, words) in [
        ("as NPmpi --burst", 2, "--burst is not supported"),
        ("run -f absent.cfg", 2, "absent.cfg"),
        ("run C77->C0->N", 2, "there is no NUMA node 77"),
        ("as transferbench a2a_n", 2, "runs on one rank"),
    ] {
        let Finished { stdout, stderr, .. } =
            run(&mut Mpi::Open.launch_any(2, &[], arguments)).0.exits(status);
        assert_eq!([stdout, stderr].concat().matches(words).count(), 1, "{arguments}");
    }
}

fn main() {
    let mut all = harness::trials![true;
        nptcp_prints_netpipe_s_lines_and_table,
        fac2_doubles_and_bidir_counts_both_ways,
        npmemcpy_copies_reads_and_writes,
        npdisk_leaves_the_named_file_and_its_folder_as_they_were,
        npdisk_has_no_rate_for_a_lost_write,
        a_transmitter_of_netpipe_3_has_the_results_of_its_pair,
        bad_input_is_named,
    ];
    all.extend(harness::trials![Mpi::Open.is_installed();
        transferbench_prints_on_the_first_rank_only,
        under_mpi_the_rate_is_that_of_all_ranks,
        a_damaged_message_is_counted_and_exits_3,
        netpipe_3_s_letters_give_its_lines_and_table,
        bad_input_is_told_once_for_all_ranks,
    ]);
    all.extend(nvbandwidth::all());
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), all).exit();
}
