//! Input past a limit is refused by name, in little memory.

use harness::{busmark, run};

use crate::confine::limit;

const CAP_BYTES: u64 = 1_000_000_000;

#[test]
fn each_limit_is_named_under_a_memory_cap() {
    let seventeen = "C0".repeat(17);
    for (text, words) in [
        ("#\n".repeat(8 << 20) + "C0->C0->N", "limit of 16 MiB"),
        ("C0->C0->N ".repeat(110_000), "limit of 1 MiB for a line"),
        ("C[0..1024]->C0->C[0..1023]".into(), "limit of 1048576 transfers in a test"),
        ("C[0..999999]->C0->N\n".repeat(3), "limit of 2097152 transfers in all tests"),
        (format!("{seventeen}->C0->N"), "limit of 16 sources"),
        (format!("N->C0->{seventeen}"), "16 destinations"),
        ("C0->C0:4097->N".into(), "limit of 4096 threads"),
        ("G0->G0:16777217->N".into(), "limit of 16777216 blocks"),
        ("C0->C0->C0@600M".into(), "needs 1.2 GiB"),
        ("C0->C0->C0 ".repeat(41_000), "no size fits"),
        ("C[0..999999]->C0->N".into(), "for their plan and report alone"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        // A GPU's runtime reserves more addresses than the cap allows.
        let mut command = busmark("run -f");
        command.arg(file.path()).env("CUDA_VISIBLE_DEVICES", "").env("HIP_VISIBLE_DEVICES", "");
        run(limit(&mut command, libc::RLIMIT_AS, CAP_BYTES)).is_refused_with(words);
    }
}

#[test]
fn a_file_that_is_too_large_is_not_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 30).unwrap();
    for (command, words) in [("report", "limit of 512 MiB"), ("check --profile", "limit of 1 MiB")]
    {
        run(limit(busmark(command).arg(file.path()), libc::RLIMIT_AS, CAP_BYTES / 2))
            .is_refused_with(words);
    }
}
