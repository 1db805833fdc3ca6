//! The html format.

pub(super) fn render(_: &crate::report::Report) -> String {
    String::new()
}
