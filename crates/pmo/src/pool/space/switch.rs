//! Which space is in the window, which others this process holds, and which of those stay in memory.

use std::time::{Duration, Instant};

use super::held::{Held, moves_by_swapping, with_all_open};
use super::ownership::Ownership;
use super::swap::{Swap, Swapped};
use super::{SpaceId, Spaces, name_of};
use crate::heap::Read;
use crate::pool::attachment::Attachment;
use crate::{Error, Result};

/// How fast a program can fill new memory. Asking how much is left costs more than a switch, so that
/// waits until the spare memory could be gone.
const MOST_BYTES_A_NANOSECOND: u64 = 32;

impl Spaces {
    /// Puts `to` in the window, for all threads. The space that was there keeps its pages, their
    /// page tables and what was not persisted. After a failure it is still the current one.
    pub fn switch(&mut self, to: SpaceId) -> Result<()> {
        self.refuse_child()?;
        let from = self.current;
        if from == to {
            return self.enter(to);
        }
        self.hold(to)?;
        let noted = self.record.current();
        let switched = self.record.note_current(to).and_then(|()| {
            self.park(from)?;
            self.relieve_memory(from, to)?;
            self.enter(to)
        });
        if let Err(error) = switched {
            // If this fails too, variables are refused until a switch succeeds.
            let _ = self.park(to).and_then(|()| self.enter(from));
            let _ = self.record.note_current(noted);
            self.hand_over(to);
            return Err(error);
        }
        self.current = to;
        self.hand_over(from);
        Ok(())
    }

    fn park(&mut self, space: SpaceId) -> Result<()> {
        let held = self.held.get_mut(&space).filter(|held| held.is_in_window());
        held.map_or(Ok(()), |held| held.park(&mut self.swap, self.views))
    }

    pub(super) fn enter(&mut self, space: SpaceId) -> Result<()> {
        self.hold(space)?;
        let held = self.held.get_mut(&space).expect("it is held");
        self.switches += 1;
        held.entered = self.switches;
        let (domains, views) = (&mut self.domains, self.views);
        held.enter(&mut self.swap, views, |mark| {
            super::private::domain(domains, views, (space, mark))
        })
    }

    /// Attaches a space that the program may enter, unless it has done so.
    pub(super) fn hold(&mut self, space: SpaceId) -> Result<()> {
        if self.held.contains_key(&space) {
            return Ok(());
        }
        let admitted = |ownership: Option<Ownership>| {
            ownership.filter(|ownership| ownership.admits(self.program)).ok_or_else(|| {
                let why = "is another program's, which has not granted it to this one";
                Error::refused(libc::EACCES, format!("space {space} {why}"))
            })
        };
        admitted(Some(self.ownership(space)?))?;
        let pool = Attachment::space(&self.home, &name_of(space))?;
        // Only now can the ownership no longer change.
        let ownership = Ownership::read(&pool.directory, |out| {
            pool.mapping.read(Ownership::OFFSET, out).map_err(|fault| pool.fault(fault))
        });
        let mut held = Held::new(pool, admitted(ownership?)?)?;
        held.park(&mut self.swap, self.views)?;
        self.held.insert(space, held);
        Ok(())
    }

    /// Detaches a space. What was not persisted is lost.
    pub(super) fn let_go(&mut self, space: SpaceId) {
        if let Some(mut held) = self.held.remove(&space) {
            held.wipe(self.views, |_| true);
            held.swapped.take().into_iter().for_each(|swapped| self.swap.discard(swapped));
        }
    }

    /// Detaches a parked space that another program may want, if nothing is lost by that.
    pub(super) fn hand_over(&mut self, space: SpaceId) {
        let is_wanted = |held: &&mut Held| !held.is_in_window() && held.ownership.is_shared();
        let Some(held) = self.held.get_mut(&space).filter(is_wanted) else { return };
        if held.wake(&mut self.swap).and_then(|()| held.is_persisted()).is_ok_and(|all| all) {
            self.let_go(space);
        } else if moves_by_swapping() {
            let _ = held.swap_out(&mut self.swap);
        }
    }

    /// Lets `work` use a space, current or not, with all its pages present and accessible.
    pub(super) fn with_awake<T>(
        &mut self,
        space: SpaceId,
        work: impl FnOnce(&mut Held, &mut Swap) -> Result<T>,
    ) -> Result<T> {
        self.refuse_child()?;
        self.hold(space)?;
        if self.held[&space].swapped.is_some() {
            self.relieve_memory(self.current, space)?;
        }
        let (held, swap) = (self.held.get_mut(&space).expect("it is held"), &mut self.swap);
        let result = with_all_open(self.views, || held.wake(swap).and_then(|()| work(held, swap)));
        if !held.is_in_window() && moves_by_swapping() {
            // It only stays in memory if this fails.
            let _ = held.swap_out(swap);
        }
        self.hand_over(space);
        result
    }

    /// While memory is short, takes the parked spaces out of it, the least recently entered first.
    /// One that is wholly persisted is detached, and the others are swapped out.
    fn relieve_memory(&mut self, from: SpaceId, to: SpaceId) -> Result<()> {
        let returning = self.held[&to].swapped.as_ref().map_or(0, Swapped::bytes);
        if returning == 0 && Instant::now() < self.next_gauging {
            return Ok(());
        }
        // The program may write as much again as one of these two holds.
        let size = |space| self.held.get(&space).map_or(0, |held| held.pool.mapping.size());
        let coming = size(from).max(size(to));
        while let Some(memory) = self.gauge.read() {
            let least = memory.total / 8 + returning;
            if let Some(spare) = memory.available.checked_sub(least + coming.min(memory.total / 4))
            {
                let time = Duration::from_nanos(spare / MOST_BYTES_A_NANOSECOND);
                self.next_gauging = Instant::now() + time.min(Duration::from_secs(1));
                break;
            }
            let parked = self.held.iter_mut().filter(|(space, held)| {
                **space != to && !held.is_in_window() && held.swapped.is_none()
            });
            let Some((&space, held)) = parked.min_by_key(|(_, held)| held.entered) else { break };
            if held.is_persisted()? {
                self.let_go(space);
            } else if let Err(error) = held.swap_out(&mut self.swap) {
                return if memory.available < least { Err(error) } else { Ok(()) };
            }
        }
        Ok(())
    }
}
