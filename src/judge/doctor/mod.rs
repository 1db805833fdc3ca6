//! The doctor's rules.
