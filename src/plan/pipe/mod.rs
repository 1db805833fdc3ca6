//! The plan of `busmark pipe`.
