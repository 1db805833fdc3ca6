//! Sizes and durations as people write and read them.
