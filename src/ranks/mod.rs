//! Control between processes: who is there, barrier and gather.
