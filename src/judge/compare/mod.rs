//! Regressions between two reports, and the outliers of a fleet.
