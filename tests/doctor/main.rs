//! `busmark topo` and `busmark doctor`, on made-up captures and on this host.

mod commands;
mod host;
mod rules;
mod sysroots;
mod traps;
