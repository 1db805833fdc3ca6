//! The tables of `busmark preset`.

pub(super) fn lines(_: &crate::report::Report) -> Vec<String> {
    Vec::new()
}
