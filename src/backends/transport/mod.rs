//! Message paths.
