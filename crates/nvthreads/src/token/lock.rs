//! Mutual exclusion.

use crate::wait::{Acquire, AtomicU32, Forever, GaveUp, Park, Relaxed, Release, wake};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// The pauses between looks at a held lock: about 20 µs in all, which is what sleeping and being woken
/// cost. Rare looks leave the holder its cache lines, and rarer ones would leave the lock idle.
const PAUSES: &[u32] = if cfg!(loom) { &[0] } else { &[32, 64, 128, 128, 128, 128, 128, 128, 128] };

/// | Word | Meaning |
/// |---|---|
/// | `FREE` | nobody holds it |
/// | `HELD` | held, and nobody sleeps on it |
/// | `CONTENDED` | held, and the holder must wake a sleeper |
#[derive(Default)]
pub struct Lock(AtomicU32);

impl Lock {
    #[inline]
    pub fn acquire(&self, park: &impl Park) -> Result<(), GaveUp> {
        match self.0.compare_exchange(FREE, HELD, Acquire, Relaxed) {
            Ok(_) => Ok(()),
            Err(_) => self.contend(park),
        }
    }

    /// Runs `work` with the lock held.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce() -> R) -> R {
        let _ = self.acquire(&Forever);
        let result = work();
        self.release();
        result
    }

    #[inline]
    pub fn release(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            wake(&self.0, 1);
        }
    }

    #[cold]
    fn contend(&self, park: &impl Park) -> Result<(), GaveUp> {
        if park.is_impatient() {
            return Err(GaveUp::Busy);
        }
        for &pauses in PAUSES {
            (0..pauses).for_each(|_| std::hint::spin_loop());
            if self.0.load(Relaxed) == FREE
                && self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
            {
                return Ok(());
            }
        }
        while self.0.swap(CONTENDED, Acquire) != FREE {
            park.park(&self.0, CONTENDED)?;
        }
        Ok(())
    }
}
