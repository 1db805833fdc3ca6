//! What a ladder of message sizes comes to.
