//! A place to run shell scripts in as a user would, with `nvthreads` in the `PATH`.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Finished, Running, Scratch, Watched};

/// A job that writes the numbers to 20 into `out`. After 10 it says so, and waits for the file `go`
/// in its home. It reports any signal that it sees.
pub const COUNT: &str = r#"
for signal in TERM USR1 QUIT; do trap "echo saw $signal >>out" $signal; done
for i in $(seq 20); do
  echo $i >>out
  if ((i == 10)); then echo halfway >&2; until [[ -e ~/go ]]; do sleep 0.02; done; fi
done"#;

pub struct Site(pub Scratch);

impl Site {
    /// Its scripts never run as root.
    pub fn new() -> Self {
        let site = Self(Scratch::unprivileged());
        site.0.write("count", COUNT);
        site
    }

    /// A command with no variable of the caller's.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.0.command("/bin/bash");
        let path = format!("{}:/usr/bin:/bin", self.0.binary().parent().unwrap().display());
        command.env_clear().env("PATH", path).env("HOME", self.0.dir()).args(["-ec", script]);
        command
    }

    pub fn run(&self, script: &str) -> Finished {
        self.shell(script).finish()
    }

    /// What a script prints that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.run(script).success().text()
    }

    /// Starts a script, and returns when it has said `halfway`.
    #[track_caller]
    pub fn halfway(&self, script: &str) -> Running {
        let running = self.shell(script).start();
        running.wait_for_error("halfway");
        running
    }

    pub fn go(&self) {
        self.0.write("go", "");
    }

    pub fn text(&self, file: &str) -> String {
        String::from_utf8(self.0.read(file)).unwrap()
    }

    pub fn has(&self, file: &str) -> bool {
        self.0.path(file).exists()
    }

    pub fn list(&self, directory: &str) -> Vec<Value> {
        serde_json::from_str(&self.ok(&format!("nvthreads list --json {directory}"))).unwrap()
    }
}
