//! Lines for the user, on stderr.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::Write;

/// Writes one line. A closed or full stderr must not end the program, so failure is ignored.
pub fn say(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("nvthreads: {line}\n").as_bytes());
}

/// Says each line once, however often its cause recurs.
#[derive(Default)]
pub struct Once(HashSet<String>);

impl Once {
    /// Says `line` unless something has been said under `topic`.
    pub fn say(&mut self, topic: &str, line: impl Display) {
        if self.0.insert(topic.into()) {
            say(line);
        }
    }

    /// Allows `topic` again. Returns whether something had been said under it.
    pub fn forget(&mut self, topic: &str) -> bool {
        self.0.remove(topic)
    }
}
