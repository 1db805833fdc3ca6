//! Help and manual pages.

use harness::{busmark, run};

use crate::samples::{commands, help};

#[test]
fn the_help_of_each_command_shows_an_example_of_it() {
    for command in commands() {
        let help = help(&command);
        let examples = help.split_once("\nExample").map_or("", |(_, rest)| rest);
        assert!(examples.contains(&format!("busmark {command}")), "{command} has none:\n{help}");
    }
}

#[test]
fn each_command_has_a_page_with_all_its_flags() {
    let folder = tempfile::tempdir().unwrap();
    run(busmark("man --directory pages").current_dir(&folder)).exits(0);
    for command in commands() {
        let file = folder.path().join(format!("pages/busmark-{}.1", command.replace(' ', "-")));
        let page = std::fs::read_to_string(file).unwrap();
        assert_eq!(run(&mut busmark(&format!("man {command}"))).exits(0).stdout, page);
        let (page, help) = (page.replace("\\-", "-"), help(&command));
        let flags = help
            .split(|c: char| !c.is_alphanumeric() && c != '-')
            .filter(|word| word.starts_with("--"));
        flags.for_each(|flag| assert!(page.contains(flag), "{command}: no {flag}"));
    }
    run(&mut busmark("man preset none")).is_refused_with("busmark preset has no command 'none'");
}
