//! What a preset's tests come to.
