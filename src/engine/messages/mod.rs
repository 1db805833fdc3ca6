//! The loop for messages.
