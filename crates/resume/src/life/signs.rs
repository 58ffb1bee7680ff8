//! The file `state.alive`. It is rewritten in place, and synced only at the start and the end of a run.

use rustix::time::{ClockId, clock_gettime};
use storage::{Access, Storage, checksum};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const NAME: &str = "state.alive";

/// Nanoseconds since 1970, by the clock of the machine that ran the job.
pub type Moment = i64;

pub const SECOND: Moment = 1_000_000_000;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Signs {
    /// The checksum of the id of the boot.
    pub boot: u64,
    /// When the run began.
    pub began: Moment,
    /// Until then, whoever had started the run was still waiting for it.
    pub sure: Moment,
    /// When the witness last wrote, and the longest that it has gone without writing.
    pub latest: Moment,
    pub longest_silence: Moment,
    /// When the job had made its last system call, or 0 if nobody saw that.
    pub stopped: Moment,
    /// When it had also closed its files, or 0.
    pub gone: Moment,
}

impl Signs {
    /// `None` if they are missing or damaged.
    pub fn read(storage: &dyn Storage) -> Option<Self> {
        let bytes = storage.open(NAME, Access::Read).ok()?.read_all().ok()?;
        let (signs, sum) = Self::read_from_prefix(&bytes).ok()?;
        let Self { began, sure, latest, longest_silence, stopped, gone, .. } = signs;
        let is_sound = [began, sure, latest, longest_silence, stopped, gone]
            .iter()
            .all(|moment| (0..1 << 62).contains(moment));
        (is_sound && sum == checksum::of(signs.as_bytes()).to_le_bytes()).then_some(signs)
    }

    pub fn encode(&self) -> Vec<u8> {
        [self.as_bytes(), &checksum::of(self.as_bytes()).to_le_bytes()].concat()
    }
}

/// No file that has been changed so far has a later time.
pub fn now() -> Moment {
    read(ClockId::Realtime)
}

/// No file that is changed from now on gets an earlier time. It lags by a tick of the kernel.
pub fn coarse_now() -> Moment {
    read(ClockId::RealtimeCoarse)
}

pub fn booted() -> Moment {
    now() - read(ClockId::Boottime)
}

pub fn this_boot() -> u64 {
    checksum::of(crate::sys::proc::boot().as_bytes())
}

pub fn moment(time: std::time::SystemTime) -> Moment {
    let nanos = time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos();
    nanos.min(1 << 62) as Moment
}

fn read(clock: ClockId) -> Moment {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND + time.tv_nsec
}
