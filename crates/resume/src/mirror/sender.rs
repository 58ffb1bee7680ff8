//! The thread that sends the newest commit whenever it is free. The job never waits for it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::upload::{Setback, Uploader};
use crate::command::Command;
use crate::commit::outbox::Outbox;
use crate::control::lag::MirrorReport;
use crate::error::Result;
use crate::files::inventory::Sent;
use crate::medium::Mirror;
use crate::notice::say;
use crate::store::head::Phase;

/// After a commit it rests for this many times the processor time that it has used, within a limit.
const STRETCH: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(3);
/// How much nicer than the job it is, so that it mostly uses processors that the job leaves idle.
const NICER: i32 = 10;
const RETRY: Duration = Duration::from_millis(500);
/// Once the job has ended, the run waits this long for a mirror that fails, and for one that is silent.
const FAILING: Duration = Duration::from_secs(10);
const SILENT: Duration = Duration::from_secs(60);
const FENCED: &str = "another run has taken it over";

pub struct Sender {
    pub outbox: Arc<Outbox>,
    store: PathBuf,
    report: Arc<Mutex<MirrorReport>>,
    sent_bytes: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

impl Sender {
    /// Takes over the mirror for the run of `command`. If that `is_fresh`, what it holds is given up.
    pub fn start(
        mirror: &Arc<dyn Mirror>,
        store: &Path,
        command: &Command,
        is_fresh: bool,
    ) -> Result<Self> {
        let outbox = Arc::new(Outbox::new(Sent { store: store.into(), versions: Arc::default() }));
        let uploader = Uploader::claim(Arc::clone(mirror), Arc::clone(&outbox), command, is_fresh)?;
        let resumable = uploader
            .mark
            .catalog
            .as_ref()
            .filter(|catalog| catalog.head.phase == Phase::Unfinished);
        let report = MirrorReport {
            place: mirror.name(),
            holds: resumable.map(|catalog| catalog.time),
            ..MirrorReport::default()
        };
        report.write(store);
        let (report, sent_bytes) = (Arc::new(Mutex::new(report)), Arc::clone(&uploader.sent_bytes));
        let shared = (Arc::clone(&outbox), Arc::clone(&report), store.to_owned());
        let thread = std::thread::spawn(move || serve(uploader, &shared.0, &shared.1, &shared.2));
        Ok(Self { outbox, store: store.into(), report, sent_bytes, thread })
    }

    /// Once nothing more is posted: waits until the last has arrived, for as long as it is on its way.
    pub fn finish(self) {
        self.outbox.close();
        let (began, mut progress, mut has_told) = (Instant::now(), (Instant::now(), 0), false);
        while !self.thread.is_finished() {
            if self.sent_bytes.load(Relaxed) != progress.1 {
                progress = (Instant::now(), self.sent_bytes.load(Relaxed));
            }
            let mut report = self.report.lock();
            if progress.0.elapsed() > if report.trouble.is_some() { FAILING } else { SILENT } {
                self.outbox.abandon();
                report.trouble.get_or_insert_with(|| "it does not answer".into());
                report.write(&self.store);
                break;
            } else if began.elapsed() > Duration::from_secs(2)
                && !std::mem::replace(&mut has_told, true)
            {
                say(format_args!("the job has ended; waiting for the mirror {}", report.place));
            }
            drop(report);
            std::thread::sleep(Duration::from_millis(2));
        }
        let MirrorReport { holds, trouble, .. } = self.report.lock().clone();
        if let Some(cause) = trouble.filter(|cause| cause != FENCED) {
            let held = holds.map_or("no commit".into(), |time| {
                format!("only the commit of {}", humantime::format_rfc3339_seconds(time))
            });
            say(format_args!("warning: the mirror is left with {held}: {cause}"));
        }
    }
}

fn serve(mut uploader: Uploader, outbox: &Outbox, report: &Mutex<MirrorReport>, store: &Path) {
    // On Linux this concerns only the thread, and those that it starts.
    let _ = rustix::process::nice(NICER);
    let (mut rest, mut failed, mut failures) = (Duration::ZERO, None, 0);
    while let Some(snapshot) = outbox.take(rest, failed.take()) {
        let began = processor_time();
        let outcome = uploader.send(&snapshot);
        rest = ((processor_time() - began) * STRETCH).min(LONGEST_REST);
        let mut report = report.lock();
        match outcome {
            Ok(()) => {
                (report.holds, report.trouble) = (Some(snapshot.time), None);
                report.is_finished = snapshot.head.phase != Phase::Unfinished;
                if std::mem::take(&mut failures) > 1 {
                    say("the mirror has caught up");
                }
            }
            Err(Setback::Overtaken) => {}
            Err(Setback::Failed(error)) => {
                failures += 1;
                // A single failure is usual on a network.
                if failures == 2 {
                    say(format_args!("warning: the job runs on and its mirror lags: {error}"));
                }
                (report.trouble, failed, rest) =
                    (Some(error.to_string()), Some(snapshot), rest.max(RETRY));
            }
            Err(Setback::Fenced) => {
                say(format_args!(
                    "warning: this run sends nothing more to the mirror {}: {FENCED}",
                    report.place
                ));
                (report.holds, report.trouble) = (None, Some(FENCED.into()));
                outbox.abandon();
            }
        }
        report.sent_bytes = uploader.sent_bytes.load(Relaxed);
        report.write(store);
        drop(report);
        if failed.is_some() {
            // The end of the run cuts a rest short.
            std::thread::sleep(RETRY / 5);
        }
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("it is not negative")
}
