//! The transfer language.
