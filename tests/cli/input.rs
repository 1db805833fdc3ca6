//! Files as people save them, and input that must be refused.

use harness::{busmark, run};

#[test]
fn a_file_saved_by_a_word_processor_runs() {
    let text = "\u{feff}## Größe\r\n1\t2\u{a0}(c0 → c0 → h0)  # trailing\r\n \u{2212}1 (C0 C0 N 1 1.5 KiB)\r\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    let mut command = busmark("run -f - --size 64KB --format json");
    let report = run(command.stdin(file.reopen().unwrap())).exits(0).json();
    assert_eq!(report["tests"][0]["comments"][0], "## Größe");
    assert_eq!(report["tests"][0]["line"], "C0->C0:2->H0@64KiB");
    assert_eq!(report["tests"][1]["transfers"][0]["checked_bytes"], 15_360);
}

#[test]
fn a_mistake_on_the_last_line_keeps_the_first_from_running() {
    for (last_line, words) in [("2 4 (C0 C0 C0)", ":2:"), ("C0->C0->C999", "C999")] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("C0->C0->C0\n{last_line}\n")).unwrap();
        run(busmark("run -f").arg(file.path())).is_refused_with(words);
    }
}

#[test]
fn bad_input_names_its_cause() {
    for (arguments, words) in [
        ("run C0-", "quote"),
        ("run -f /dev/null", "no test"),
        ("run -f /dev/zero", "16 MiB"),
        ("run -f no-such-file", "no-such-file"),
        ("run C0->D999->C0", "there is no GPU"),
        ("run C0->C0->C0 --gpus 999", "GPU 999"),
        ("run C0->C0->C0 --size 64X", "64X"),
        ("run C0->C0->C0 --size 900T", "--size"),
        ("run C0->C0->C0 --offset 900T --size 1", "free"),
        ("run C0->C0->C0@4.096", "no whole number of bytes"),
        ("run C0->C0->C0 --unroll 4", "--unroll"),
        ("run C0->C0->C0@1M --size 2M", "no effect"),
        ("run C0->C0->C0 --iterations 0", "--iterations"),
        ("run C0->C0->C0 --iterations 2 --duration 1", "--duration"),
        ("run C0->C0->C0 --pattern xyz", "hex digit"),
        ("run S0->F0->G0", "storage"),
        ("peak --memory C999", "999"),
        ("peak --memory G999", "999"),
        ("peak --read-bytes 1G", "--elapsed"),
        ("peak --elapsed 1ms", "--read-bytes"),
    ] {
        run(&mut busmark(arguments)).is_refused_with(words);
    }
}
