use super::*;
use crate::plan::language::tests::machine::{Machine, assert_says, message};
use crate::plan::{CacheHint, Tuning, WaveOrder};

fn nvidia() -> Machine {
    Machine::nvidia(|_| {})
}

#[track_caller]
fn assert_valid(machine: &Machine, text: &str) {
    assert_eq!(machine.check(&machine.tests(text)), Ok(()));
}

#[track_caller]
fn assert_refused(machine: &Machine, cases: &[(&str, &str)]) {
    for (line, cause) in cases {
        assert_says(&message(machine.check(&machine.tests(line))), cause);
    }
}

fn tuned(change: impl FnOnce(&mut Tuning)) -> Tuning {
    let mut tuning = Tuning::default();
    change(&mut tuning);
    tuning
}

#[test]
fn a_refusal_names_the_origin_the_transfer_and_what_exists() {
    let machine = nvidia();
    let refusal = message(machine.check(&machine.tests("C0->D0->G0\nC0->D0->G0 G0->G0:8->G7")));
    assert_eq!(refusal, "t.cfg:2: G0->G0:8->G7: there is no GPU 7, only 0 to 3");
}

#[test]
fn executors_have_shapes_and_limits() {
    let machine = nvidia();
    assert_valid(&machine, "H0->D0->G0G1@7 N->D0->G0 G0->T0->C0 G0P1M2->G0:16777216->N");
    assert_valid(&machine, "H0M0->C1:4096->C0P3");
    assert_refused(
        &machine,
        &[
            ("G0->D0->N", "at least one destination"),
            ("N->D0->G0@6", "the size (6) must be a multiple of 4"),
            ("N->D0->H0", "cannot fill pageable memory"),
            ("N->B0->G0", "takes one source"),
            ("G0->T0->G0G1", "one source and one destination"),
            ("H0->T0->G0", "executor T (bulk asynchronous copy) cannot touch pageable"),
            ("G0->G0->H1", "cannot touch pageable memory (H1); use pinned memory (C1)"),
            ("G0->C0->C0", "the CPUs cannot address the memory of GPU 0"),
            ("C2->C0->N", "there is no NUMA node 2, only 0 to 1"),
            ("G0->G0.1->N", "no choice of XCC"),
            ("G0->D0.1->G1", "no choice of copy engine"),
            ("G0->T0.1->G1", "takes no sub-index"),
            ("G0->G0B->G1", "has no slots"),
            ("G0->F0->G0", "needs storage on exactly one side"),
            ("(N->G0->N)+(N->G1->G0)", "takes one destination"),
        ],
    );
    let shifted = machine.expand("N->D0->G0", &[8], tuned(|t| t.offset = 2)).unwrap();
    assert_says(&message(machine.check(&shifted)), "the offset (2) must be a multiple of 4");
    let chunked = machine.expand("N->D0->G0", &[8], tuned(|t| t.chunk_bytes = Some(6))).unwrap();
    assert_says(&message(machine.check(&chunked)), "--chunk (6) must be a multiple of 4");
}

#[test]
fn what_a_gpu_lacks_is_named() {
    let machine = Machine::nvidia(|system| {
        let old = &mut system.gpus[0];
        (old.runs_kernels, old.bulk_copy, old.managed_memory) = (false, false, false);
        system.gpus[1].peers[2].access = false;
        system.gpus[2].peers[1].access = false;
    });
    assert_valid(&machine, "C0->D0->G0 G1->G1->G3");
    assert_refused(
        &machine,
        &[
            ("G0->G0->G0", "none of busmark's kernels fits GPU 0 (Model, arch); use D"),
            ("G0->T0->G0", "no such instruction on GPU 0"),
            ("M0->C0->N", "no managed memory"),
            ("G1->G1->G2", "GPU 1 has no peer access to GPU 2"),
            ("G2->T1->G1", "GPU 1 has no peer access to GPU 2"),
            ("G1->D1->G2", "GPU 1 has no peer access to GPU 2"),
            ("G1->D3->G2", "GPU 1 has no peer access to GPU 2"),
        ],
    );
}

#[test]
fn memory_kinds_of_amd_are_refused_by_name_elsewhere() {
    for letter in ['B', 'D', 'K', 'F', 'U'] {
        let (line, name) = (format!("{letter}0->C0->N"), format!("memory {letter} ("));
        assert_valid(&Machine::amd(1), &line);
        assert_refused(&nvidia(), &[(&line, &name), (&line, "NVIDIA")]);
        assert_refused(&Machine::without_gpu(), &[(&line, &name), (&line, "no GPU runtime")]);
    }
}

#[test]
fn without_a_gpu_the_host_still_works() {
    let machine = Machine::without_gpu();
    assert_valid(&machine, "C0->C0->H1");
    let reason = "there is no GPU: no driver is installed";
    assert_refused(&machine, &[("C0->D0->C0", reason), ("P0->C0->N", reason)]);
}

#[test]
fn restricted_nodes_are_refused() {
    let no_cpus = Machine::nvidia(|system| system.numa_nodes[1].cpus.clear());
    assert_valid(&no_cpus, "C1->C0->N");
    assert_refused(
        &no_cpus,
        &[("C0->C1->N", "no CPUs that this process may use; nodes that do: 0")],
    );
    let no_memory = Machine::nvidia(|system| system.numa_nodes[1].memory_allowed = false);
    assert_valid(&no_memory, "C0->C1->P0");
    let cause = "NUMA node 1 has no memory";
    assert_refused(&no_memory, &[("H1->C0->N", cause), ("P2->C0->N", cause)]);
}

#[test]
fn other_ranks_are_reached_by_pod_or_nic() {
    let machine = Machine::amd(3);
    assert_valid(&machine, "R0G0->R0D0->R1G0 R0C0->N->R2C0");
    assert_refused(
        &machine,
        &[
            ("R0G0->R0G0->R2M0", "only memory G and U can be shared"),
            ("R0C0->R0C0->R1G0", "R0C0 cannot reach R1G0, which is on another rank"),
            ("R1S0->R0F0->R0G0", "not R1S0"),
            ("R0G0->R2I0.0->R1G0", "on the rank of the source or the destination"),
            ("R0G0->R0I2.0->R1G0", "there is no NIC 2"),
            ("R0G0->R0I0.2->R1G0", "there is no NIC 2"),
            ("R0G0->R0N0.1B->R1G0", "only slot A"),
            ("G0->G0.8->N", "there is no XCC 8, only 0 to 7"),
            ("S1->F0->G0", "there is no storage entry 1"),
        ],
    );
}

#[test]
fn tuning_values_are_checked() {
    let machine = nvidia();
    let verdict = |tuning| machine.check(&machine.expand("G0->G0->G0", &[4], tuning).unwrap());
    assert_eq!(verdict(tuned(|t| (t.unroll, t.block_size) = (Some(8), Some(1024)))), Ok(()));
    for (tuning, cause) in [
        (tuned(|t| t.unroll = Some(9)), "--unroll 9 is not one of 1, 2, 3, 4, 5, 6, 7, 8, 16"),
        (tuned(|t| t.word_size = Some(2)), "--word-size 2 is not one of 4, 8, 16"),
        (tuned(|t| t.block_size = Some(0)), "not a positive multiple of the wave size, 32"),
        (tuned(|t| t.block_size = Some(48)), "not a positive multiple of the wave size, 32"),
        (tuned(|t| t.block_size = Some(2048)), "limit of 1024 threads"),
        (tuned(|t| (t.unroll, t.block_size) = (Some(16), Some(1024))), "512 threads with --unroll"),
        (tuned(|t| t.chunk_bytes = Some(0)), "--chunk must be at least 1 byte"),
        (tuned(|t| t.sub_iterations = Some(0)), "at least 1 sub-iteration"),
    ] {
        assert_says(&message(verdict(tuning)), cause);
    }
}

#[test]
fn an_option_needs_a_transfer_that_heeds_it() {
    let lines = [('C', "C0->C0->N"), ('G', "G0->G0->N"), ('D', "C0->D0->G0"), ('T', "G0->T0->G0")];
    for (option, tuning, heeded_by) in [
        ("--unroll", tuned(|t| t.unroll = Some(4)), "G"),
        ("--block-size", tuned(|t| t.block_size = Some(64)), "GT"),
        ("--word-size", tuned(|t| t.word_size = Some(4)), "G"),
        ("--wave-order", tuned(|t| t.wave_order = Some(WaveOrder::Cwu)), "G"),
        ("--single-launch", tuned(|t| t.single_launch = true), "G"),
        ("--cache-hint", tuned(|t| t.cache_hint = Some(CacheHint::Both)), "GC"),
        ("--chunk", tuned(|t| t.chunk_bytes = Some(4)), "D"),
    ] {
        for (executor, line) in lines {
            let verdict = check_options_take_effect(&nvidia().tests(line), &tuning);
            if heeded_by.contains(executor) {
                assert_eq!(verdict, Ok(()));
            } else {
                assert_says(&message(verdict), &format!("{option} would have no effect"));
            }
        }
    }
}

fn memory(machine: &Machine, text: &str) -> Result<()> {
    check_memory(&machine.tests(text), &machine.systems[0], 0, 4096)
}

#[test]
fn a_shortage_gives_the_need_what_is_free_and_a_size_that_fits() {
    let machine = Machine::nvidia(|system| system.gpus[0].free_bytes = Some(8 << 30));
    assert_eq!(
        message(memory(&machine, "G0->G0->M0@4G")),
        "t.cfg:1: test 1 needs 8.0 GiB for 2 buffers on GPU 0, where 8.0 GiB is free and \
         128.0 MiB of that is kept in reserve; the largest size that fits is --size 4031MiB"
    );
    assert_eq!(memory(&machine, "G0->G0->M0@4031M"), Ok(()));
    assert!(memory(&machine, "G0->G0->M0@4032M").is_err());
}

#[test]
fn buffers_count_in_whole_huge_pages() {
    let machine = Machine::nvidia(|system| {
        system.numa_nodes[0].available_bytes = Some(64 << 20);
        system.gpus[0].free_bytes = Some(64 << 20);
    });
    let ten = |transfer: &str| memory(&machine, &format!("{transfer} ").repeat(10));
    for copy in ["C0->C0->C0", "G0->G0->G0"] {
        // With its padding, 2 MiB takes 4.
        let refusal = message(ten(&format!("{copy}@2M")));
        assert_says(&refusal, "needs 80.0 MiB for 20 buffers");
        assert_says(&refusal, "the largest size that fits is --size 1MiB");
        assert_eq!(ten(&format!("{copy}@2044K")), Ok(()));
    }
    assert_eq!(ten("H0->C0->H0@2M"), Ok(()));
}

#[test]
fn buffers_add_up_in_their_pools() {
    let machine = Machine::nvidia(|system| {
        system.gpus[1].ordinal = 0;
        system.gpus[3].integrated = true;
    });
    assert_eq!(memory(&machine, "G0->G0->G2@10G\nG1->G1->C0C1@10G"), Ok(()));
    for (line, cause) in [
        ("G0->G0->G1@10G", "the card that GPUs 0, 1 share"),
        ("P2->C0->H1@20G", "NUMA node 1"),
        ("C0->C0->C1@30G", "on the host"),
        ("C0->C0->C1@20G N->G3->G3@10G", "on the host"),
        ("C0->C0->C0@18446744073709551615", "more than 2^64 bytes"),
    ] {
        assert_says(&message(memory(&machine, line)), cause);
    }
    let shifted = machine.expand("C0->C0->N", &[1], tuned(|t| t.offset = u64::MAX)).unwrap();
    assert_says(&message(check_memory(&shifted, &machine.systems[0], 0, 0)), "no size fits");
}

#[test]
fn a_rank_counts_only_its_own_buffers() {
    let machine = Machine::amd(2);
    let tests = machine.tests("R1G0->R1G0->N@1T");
    assert_eq!(check_memory(&tests, &machine.systems[0], 0, 0), Ok(()));
    assert_says(&message(check_memory(&tests, &machine.systems[1], 1, 0)), "needs 1.0 TiB");
}

#[test]
fn a_default_size_halves_until_it_fits() {
    let machine = Machine::nvidia(|system| system.gpus[0].free_bytes = Some(1 << 30));
    let fitting = |text| {
        let build = |size| machine.expand(text, &[size], Tuning::default());
        largest_size_that_fits(build, 1 << 30, &machine.systems[0], 0, 4096)
    };
    assert_eq!(fitting("G1->G1->G1"), 1 << 30);
    assert_eq!(fitting("G0->G0->G0"), 256 << 20);
    assert_eq!(fitting("G0->G0->G0@1T"), 1);
    assert_eq!(fitting("malformed"), 1 << 30);
}

#[test]
fn small_copies_on_amd_get_a_warning() {
    let note = |machine: &Machine, line| warnings(&machine.tests(line)[0], &machine.systems).pop();
    let amd = Machine::amd(1);
    for (line, variable) in
        [("G0->D0->G1@1M", "P2P_SDMA_SIZE=0"), ("C0->D0->G0@16K", "COPY_SIZE=0")]
    {
        let (code, text) = note(&amd, line).unwrap();
        assert!(code == "kernel-may-copy" && text.contains(variable), "{code}: {text}");
        assert_eq!(note(&nvidia(), line), None);
    }
    assert_eq!(note(&amd, "G0->D0->G1@1025K C0->D0->G0@17K G0->D0->G0@1M N->D0->G0@4K"), None);
}

#[test]
fn doubtful_transfers_get_a_warning() {
    let machine = nvidia();
    let notes = |line| warnings(&machine.tests(line)[0], &machine.systems);
    assert_eq!(notes("C0->C0:4->N C1->C1:4->N C0->D0->G0 G1->D1->G0 N->D2->G2"), []);
    for (line, code, text) in [
        ("C0->C0:4->N C0->C0->N", "oversubscribed", "5 threads take turns on the 4 CPUs"),
        ("C0->D*->G0", "other-gpu-may-copy", "not GPU 1 (and 2 more like it)"),
        ("C0->D0->P0", "no-gpu-memory", "C0->D0->P0: neither side is GPU memory"),
    ] {
        let notes = notes(line);
        assert_eq!((notes.len(), notes[0].0), (1, code));
        assert_says(&notes[0].1, text);
    }
}
