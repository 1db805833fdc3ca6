//! Runs the ladder of `busmark pipe`.
