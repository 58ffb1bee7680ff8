//! How much the tests repeat. By default they sample; `THOROUGH=1` makes them do all, as CI does.

/// One in how many repetitions, crash points or bad sectors a test takes.
pub fn stride() -> usize {
    if std::env::var_os("THOROUGH").is_some() { 1 } else { 7 }
}

/// How many of `count` repetitions it takes.
pub fn share_of(count: usize) -> usize {
    count.div_ceil(stride())
}
