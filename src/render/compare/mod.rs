//! The tables of `busmark compare`.

pub(super) fn lines(_: &crate::report::Report) -> Vec<String> {
    Vec::new()
}

pub(super) fn csv(_: &crate::report::Report) -> String {
    String::new()
}
