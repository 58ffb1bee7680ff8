//! The start of a run: finding the program's spaces, and what a crash has left of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::guarded::Guarded;
use super::owner::{stored_ownership, unused_id};
use super::ownership::Program;
use super::pressure::Gauge;
use super::record::Record;
use super::swap::Swap;
use super::{SpaceId, Spaces, Views, id_of, name_of};
use crate::pool::Home;
use crate::pool::process::Process;
use crate::{Error, Result};

/// The right to the window.
pub struct Only(());

static TAKEN: AtomicBool = AtomicBool::new(false);

impl Only {
    fn take() -> Result<Self> {
        match TAKEN.swap(true, Ordering::Acquire) {
            true => Err(Error::refused(libc::EBUSY, "this process already uses spaces")),
            false => Ok(Self(())),
        }
    }
}

impl Drop for Only {
    fn drop(&mut self) {
        TAKEN.store(false, Ordering::Release);
    }
}

/// The list for a new record, from the ownerships: the user's spaces of `program`, the main one first.
fn search(home: &Home, program: Program) -> Result<Vec<SpaceId>> {
    let user = rustix::process::geteuid().as_raw();
    let own = |name: &String| {
        let space = id_of(name)?;
        home.info(name).ok().filter(|info| info.owner == user && info.taken.is_none())?;
        let ownership =
            stored_ownership(home, space).ok().filter(|ownership| ownership.owner == program)?;
        Some((ownership.made, space))
    };
    let mut found: Vec<_> = home.names()?.iter().filter_map(own).collect();
    found.sort_unstable();
    let new_main = found.first().filter(|(made, _)| *made != 0).map(|_| unused_id(home));
    Ok(new_main.into_iter().chain(found.into_iter().map(|(_, space)| space)).collect())
}

impl Spaces {
    /// Enters the program's main space in [`Home::from_env`], which is made at its first run.
    /// A program is known by the path of its executable.
    pub fn open() -> Result<Self> {
        Self::open_in(&Home::from_env()?)
    }

    /// The same in `home`.
    pub fn open_in(home: &Home) -> Result<Self> {
        Self::open_with(home, &Guarded)
    }

    /// The same for a runtime that has views.
    #[doc(hidden)]
    pub fn open_with(home: &Home, views: &'static dyn Views) -> Result<Self> {
        let (_only, program) = (Only::take()?, Program::own()?);
        let record = Record::hold(home, program, || search(home, program))?;
        let known = record.spaces().next();
        let (main, crashed) = (known.unwrap_or_else(|| unused_id(home)), record.is_running());
        let mut spaces = Self {
            home: home.clone(),
            program,
            crashed,
            resume_in: crashed.then(|| record.current()),
            record,
            main,
            current: main,
            held: BTreeMap::new(),
            switches: 0,
            swap: Swap::new(home.path()),
            gauge: Gauge::new(),
            next_gauging: Instant::now(),
            views,
            domains: BTreeMap::new(),
            unnamed_domains: BTreeMap::new(),
            process: Process::current(),
            _only,
        };
        known.map_or_else(|| spaces.record.add(main), |_| Ok(()))?;
        if !spaces.exists(main)? {
            spaces.clear_remains(main);
            spaces.make(main)?;
        }
        if crashed {
            let is_gone = |&space: &SpaceId| spaces.exists(space).is_ok_and(|exists| !exists);
            let others = spaces.record.spaces().skip(1);
            others.filter(is_gone).for_each(|space| spaces.clear_remains(space));
        } else {
            spaces.record.note_current(main)?;
        }
        spaces.enter(main)?;
        spaces.record.set_running(true).map(|()| spaces)
    }

    /// Deletes the files of a space that does not exist: a crash cut its making or killing short.
    fn clear_remains(&self, space: SpaceId) {
        let name = name_of(space);
        if self.home.peek(&name).map_or(true, |(label, _)| label.is_space()) {
            // Most often there are none, and any that stay only take room.
            let _ = self.home.destroy(&name);
        }
    }

    /// Whether this process has them open.
    #[doc(hidden)]
    pub fn are_open() -> bool {
        TAKEN.load(Ordering::Relaxed)
    }

    /// Whether the program's last run ended without [`finish`](Self::finish).
    pub fn crashed(&self) -> bool {
        self.crashed
    }

    /// The same before the spaces are opened. It does not count as a run.
    #[doc(hidden)]
    pub fn last_run_crashed(home: &Home) -> Result<bool> {
        let (_only, program) = (Only::take()?, Program::own()?);
        Record::hold(home, program, || search(home, program)).map(|record| record.is_running())
    }

    /// The spaces that the program has made and not killed, in that order, the main one first.
    pub fn list(&self) -> Vec<SpaceId> {
        // One that is damaged is listed, and entering it says so.
        let is_there = |&space: &SpaceId| self.exists(space).unwrap_or(true);
        self.record.spaces().filter(is_there).collect()
    }

    /// Returns the [`list`](Self::list). The first call after a crash also switches to the space
    /// that the last run was in, if that still exists.
    pub fn recover(&mut self) -> Result<Vec<SpaceId>> {
        match self.resume_in.take() {
            Some(last) if self.exists(last)? => self.switch(last)?,
            _ => {}
        }
        Ok(self.list())
    }
}
