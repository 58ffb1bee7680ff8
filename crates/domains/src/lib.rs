//! Who may touch which memory.
