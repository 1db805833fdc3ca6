//! What must hold before a test may run.
