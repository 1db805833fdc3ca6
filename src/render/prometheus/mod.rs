//! The prometheus format.

pub(super) fn render(_: &crate::report::Report) -> String {
    String::new()
}
