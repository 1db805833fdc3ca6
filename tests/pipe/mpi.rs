//! Real MPI libraries.

use harness::run;
use libtest_mimic::Trial;

use crate::rig::{BRIEF, Mpi, assert_says, list, passes, transfers};

pub fn all() -> Vec<Trial> {
    let mut all = Vec::new();
    for (name, mpi) in [("openmpi", Mpi::Open), ("ucx", Mpi::OpenWithUcx), ("mpich", Mpi::Mpich)] {
        let trial = |what: &str, test: fn(Mpi)| {
            crate::trial(&format!("{name}_{what}"), mpi.is_installed(), move || test(mpi))
        };
        all.push(trial("carries_every_transport", carries_every_transport));
        all.push(trial("takes_every_form", takes_every_form));
        if mpi != Mpi::OpenWithUcx {
            all.push(trial("runs_two_pairs_at_once", runs_two_pairs_at_once));
        }
    }
    let has_both = Mpi::Open.is_installed() && Mpi::Mpich.is_installed();
    all.extend(crate::trials![has_both; a_library_of_another_launcher_is_an_error]);
    all.extend(crate::trials![Mpi::Mpich.is_installed(); what_mpi_cannot_do_is_refused]);
    all
}

fn carries_every_transport(mpi: Mpi) {
    let arguments = "--format json --transport mpi,tcp,shm --size 384K --iterations 2 --repeats 2";
    let report = passes(&mut mpi.launch(2, &[], arguments));
    assert_eq!(transfers(&report).filter(|transfer| transfer["gb_per_s"].is_f64()).count(), 9);
    let library = &report["mpi"];
    assert_eq!(library["abi"], if mpi == Mpi::Mpich { "mpich" } else { "openmpi" });
    assert_eq!(library["settings"]["UCX_TLS"], "self,sm");
    assert_eq!(library["settings"]["OMPI_MCA_pml"] == "ucx", mpi == Mpi::OpenWithUcx);
}

fn takes_every_form(mpi: Mpi) {
    for (mode, forms, ways) in [
        ("pingpong", "preposted,any-source", 2),
        ("stream", "synchronous,any-source", 1),
        ("bidir", "synchronous", 2),
        ("bidir", "preposted", 2),
    ] {
        let arguments = format!("--format json {BRIEF} --mode {mode} --mpi-form {forms}");
        let report = passes(&mut mpi.launch(2, &[], &arguments));
        assert_eq!(report["options"]["transport"], "mpi");
        assert_eq!(report["tests"][0]["transfers"][0]["checked_bytes"], 6000 * ways);
    }
}

fn runs_two_pairs_at_once(mpi: Mpi) {
    let report =
        passes(&mut mpi.launch(4, &[], &format!("--format json --transport mpi,tcp {BRIEF}")));
    assert_eq!((list(&report["ranks"]).len(), transfers(&report).count()), (4, 4));
    assert!(report["tests"][0]["aggregate_gb_per_s"].is_f64());
}

fn a_library_of_another_launcher_is_an_error() {
    let finished = run(&mut Mpi::Open.launch(2, &[], "--mpi-lib libmpich.so.12")).exits(2);
    assert_says(&finished, "does not match the launcher: 2 ranks were started");
}

fn what_mpi_cannot_do_is_refused() {
    for (ranks, arguments, words) in [
        (1, "", "an even number of ranks"),
        (2, "--ranks 2", "--ranks would have no effect"),
        (2, "--memory G999", "--memory G999: there is no GPU"),
        (2, "-o /nonexistent/report.json", "cannot write"),
    ] {
        let said = run(&mut Mpi::Mpich.launch(ranks, &[], arguments)).exits(2).stderr;
        assert_eq!(said.matches(words).count(), 1, "{said}");
    }
    for (library, words) in
        [("libc.so.6", "is no MPI library"), ("/nonexistent/libmpi.so", "/nonexistent/libmpi.so")]
    {
        let mut command = Mpi::Mpich.launch(2, &[], &format!("--mpi-lib {library}"));
        assert_says(&run(&mut command).exits(2), words);
    }
}
