//! The tables of `busmark pipe`.

pub(super) fn lines(_: &crate::report::Report) -> Vec<String> {
    Vec::new()
}
