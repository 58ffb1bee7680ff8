//! The `nvthreads` command.

fn main() {}
