//! Presets: functions from the snapshot to tests.
