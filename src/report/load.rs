//! Reading a saved report.
