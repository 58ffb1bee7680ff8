//! Barriers. All arrivals at one round are kept together.

use super::{Wait, table};
use crate::commit::{NONE, Trail};
use crate::isolated::state::{Local, current, ring};
use crate::settings::settings;
use crate::token;

pub struct Barrier {
    token: token::Barrier,
    round: Trail,
}

/// Waits for `count` threads, and returns true in one of them.
pub fn wait(address: usize, count: u32) -> bool {
    let barrier = table::token::<Barrier>(address);
    let leave = |arrival| {
        barrier.token.leave(&arrival, &Wait::FOREVER);
        arrival.last
    };
    let Some(local) = current() else { return leave(barrier.token.arrive(count, |_| {})) };
    local.latching(|| {
        let last = leave(local.critical(|| {
            local.show();
            barrier.token.arrive(count, |last| barrier.announce(local, last))
        }));
        // A handler may have forked meanwhile.
        if let Some(local) = current() {
            local.acquire(NONE);
            local.settle();
        }
        last
    })
}

impl Barrier {
    fn announce(&self, local: &Local, last: bool) {
        if settings().explicit {
            return;
        }
        local.holdings().region.borrow_mut().join_round(&ring(), &self.round, last);
        if !local.holds_locks() {
            local.finish_shown();
        }
    }
}
