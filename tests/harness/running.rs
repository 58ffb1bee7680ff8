//! Processes under a watchdog. Each leads a session of its own, by which all that it started is
//! found and ended.

#![allow(unsafe_code)]

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

/// Long enough for a loaded machine: only a hang reaches it.
const WATCHDOG: Duration = Duration::from_secs(300);

/// Starts a command under the watchdog, with its stdout and stderr captured through pipes.
pub trait Watched {
    fn start(&mut self) -> Running;

    /// Starts it and waits for its end.
    fn finish(&mut self) -> Finished {
        self.start().finish()
    }
}

impl Watched for Command {
    fn start(&mut self) -> Running {
        let before_exec = || {
            // This fails only if the command is started again, and has this step twice.
            let _ = rustix::process::setsid();
            Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: the closure makes two system calls and nothing else.
        unsafe { self.pre_exec(before_exec) };
        // A background job or nohup hands these on as ignored, and tests send them.
        // SAFETY: the closure only makes system calls, which install no handler.
        unsafe {
            self.pre_exec(|| {
                for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            })
        };
        let what = format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>());
        let spawned = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|why| panic!("{what}: {why}"));
        let stdout = Capture::new(child.stdout.take().unwrap());
        let stderr = Capture::new(child.stderr.take().unwrap());
        Running { child, what, stdout, stderr, limit: WATCHDOG }
    }
}

/// A process that was started. Dropping it kills it and all that it started.
pub struct Running {
    child: Child,
    what: String,
    stdout: Capture,
    stderr: Capture,
    limit: Duration,
}

impl Running {
    /// Gives each wait another time limit.
    pub fn within(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Its stdin, if the command asked for a pipe.
    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin is not a pipe")
    }

    /// What it has written to stdout so far.
    pub fn text(&self) -> String {
        self.stdout.text()
    }

    /// What it has written to stderr so far.
    pub fn errors(&self) -> String {
        self.stderr.text()
    }

    /// Waits until stdout contains `text`.
    pub fn wait_for(&self, text: &str) {
        poll(self.limit, || self.stdout.is_closed() || self.text().contains(text));
        assert!(self.text().contains(text), "no {text:?} from {}", self.describe());
    }

    /// The same for its stderr.
    #[track_caller]
    pub fn wait_for_error(&self, text: &str) {
        wait_until(text, || self.errors().contains(text) || self.has_ended());
        assert!(self.errors().contains(text), "no {text:?} in {:?}", self.errors());
    }

    /// Signals the process itself, and none that it started.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    /// Whether it has ended. It is not reaped, so its id cannot go to a stranger.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        rustix::process::waitid(WaitId::Pid(self.pid()), options).unwrap().is_some()
    }

    /// The live processes of its session, itself included.
    pub fn processes(&self) -> Vec<Pid> {
        let all = procfs::process::all_processes().unwrap();
        all.filter_map(|process| process.ok()?.stat().ok())
            .filter(|stat| stat.session == self.pid().as_raw_pid())
            .filter(|stat| stat.state != 'Z' || stat.num_threads > 1)
            .filter_map(|stat| Pid::from_raw(stat.pid))
            .collect()
    }

    /// Sends SIGKILL to the process itself, and then does what [`Running::finish`] does.
    pub fn kill(self) -> Finished {
        self.signal(Signal::KILL);
        self.finish()
    }

    /// Waits for its end. Fails if it hangs or leaves a process behind.
    pub fn finish(mut self) -> Finished {
        assert!(poll(self.limit, || self.has_ended()), "timed out: {}", self.describe());
        let closed = || self.stdout.is_closed() && self.stderr.is_closed();
        let gone = poll(self.limit, || closed() && self.processes().is_empty());
        assert!(gone, "{:?} left behind by {}", self.processes(), self.describe());
        Finished {
            status: self.child.wait().unwrap(),
            stdout: std::mem::take(&mut self.stdout.bytes.lock().unwrap()),
            stderr: self.stderr.text(),
            what: std::mem::take(&mut self.what),
        }
    }

    fn describe(&self) -> String {
        describe(&self.what, &self.text(), &self.stderr.text())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let reaped = self.what.is_empty();
        if !reaped {
            poll(WATCHDOG, || {
                let left = self.processes();
                for &pid in &left {
                    let _ = rustix::process::kill_process(pid, Signal::KILL);
                }
                left.is_empty()
            });
            let _ = self.child.wait();
        }
    }
}

/// How a process ended, and what it wrote.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
    what: String,
}

impl Finished {
    /// Its stdout.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }

    /// Whether it is a `crashtest` whose kills all came before the first commit.
    pub fn tested_nothing(&self) -> bool {
        self.stderr.contains("nothing was tested")
    }

    /// Asserts that stderr contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} on stderr: {self}");
        self
    }
}

impl std::fmt::Display for Finished {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} from {}", self.status, describe(&self.what, &self.text(), &self.stderr))
    }
}

fn describe(what: &str, stdout: &str, stderr: &str) -> String {
    let skipped = stdout.chars().count().saturating_sub(2000);
    let tail: String = stdout.chars().skip(skipped).collect();
    format!("{what}\n--- stdout\n{tail}\n--- stderr\n{stderr}")
}

/// Waits until `condition` holds, and fails if the watchdog's time passes first.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(WATCHDOG, condition), "timed out waiting until {what}");
}

fn poll(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(
            (start.elapsed() / 8).min(Duration::from_millis(20)) + Duration::from_micros(200),
        );
    }
    true
}

/// All that has come out of a pipe.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn new(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn is_closed(&self) -> bool {
        self.reader.is_finished()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
