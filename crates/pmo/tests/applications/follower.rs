//! Another process that follows a pool, and fails unless it sees only whole commits of the model.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use pmo::Home;

use crate::follow;
use crate::model::Model;

const WATCHDOG: Duration = Duration::from_secs(120);
const SAW: &str = "another commit";

/// This test binary, following a pool until its stdin ends. Dropping it kills it.
pub struct Follower(Child, Receiver<()>);

impl Follower {
    /// It runs the calling test, which must begin with `took_over`.
    pub fn start(home: &Home) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        command.env("FOLLOW", home.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, (saw, seen)) = (command.spawn().unwrap(), channel());
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let commits = lines.filter(|line| line.contains(SAW));
        std::thread::spawn(move || commits.for_each(|_| saw.send(()).unwrap_or(())));
        Self(child, seen)
    }

    /// Does a follower's work if this process is one, and says whether it is.
    pub fn took_over() -> bool {
        let Some(home) = std::env::var_os("FOLLOW") else { return false };
        let (pool, start, mut last) = (follow(&Home::at(home).unwrap()), Instant::now(), None);
        let input = std::thread::spawn(|| std::io::stdin().read_to_end(&mut Vec::new()));
        while !input.is_finished() {
            assert!(start.elapsed() < WATCHDOG);
            let seen = Some(pool.read(Model::read).unwrap());
            if std::mem::replace(&mut last, seen) != last {
                println!("{SAW}");
            }
        }
        true
    }

    /// Waits until it has seen one more commit.
    pub fn await_commit(&self) {
        self.1.recv_timeout(WATCHDOG).unwrap();
    }

    /// Ends it, and returns how many more commits it has seen.
    pub fn finish(mut self) -> usize {
        drop(self.0.stdin.take());
        assert!(self.0.wait().unwrap().success());
        self.1.iter().count()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
