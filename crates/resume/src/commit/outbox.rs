//! Hands the newest commit to the mirror's sender. Nobody who posts ever waits for that.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex};

use crate::files::inventory::{Sent, Stock};
use crate::store::head::Head;
use crate::store::pages::Pinned;

/// A commit, or the end of a finished run, that stays readable for as long as this lives.
pub struct Snapshot {
    pub time: SystemTime,
    pub head: Head,
    pub pages: Option<Arc<Pinned>>,
    pub stock: Stock,
}

pub struct Outbox {
    pub sent: Sent,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    newest: Option<Snapshot>,
    /// Nothing more will be posted.
    is_closed: bool,
    /// Nothing more will be taken.
    is_abandoned: bool,
}

impl Outbox {
    pub fn new(sent: Sent) -> Self {
        Self { sent, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn post(&self, time: SystemTime, head: Head, pages: Option<Arc<Pinned>>, mut stock: Stock) {
        self.sent.add_store(&mut stock);
        let mut state = self.state.lock();
        state.newest = Some(Snapshot { time, head, pages, stock }).filter(|_| !state.is_abandoned);
        self.changed.notify_all();
    }

    pub fn withdraw(&self) {
        self.state.lock().newest = None;
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn abandon(&self) {
        let mut state = self.state.lock();
        (state.newest, state.is_abandoned) = (None, true);
    }

    /// Waits for the newest, and before that for `rest` unless the run is over. One that has
    /// `failed` to be sent is taken again if there is no newer. `None` is the end.
    pub fn take(&self, rest: Duration, failed: Option<Snapshot>) -> Option<Snapshot> {
        let (mut state, rested) = (self.state.lock(), Instant::now() + rest);
        state.newest = state.newest.take().or(failed).filter(|_| !state.is_abandoned);
        self.changed.wait_while_until(&mut state, |state| !state.is_closed, rested);
        self.changed.wait_while(&mut state, |state| !state.is_closed && state.newest.is_none());
        state.newest.take()
    }

    /// Whether the run is over, and only waits for a newer one than is being sent.
    pub fn is_overtaken(&self) -> bool {
        let state = self.state.lock();
        state.is_closed && state.newest.is_some() || state.is_abandoned
    }
}
