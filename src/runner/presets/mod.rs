//! Presets that need more than running their tests in turn.
