//! The agent's own system calls, and the paths that they take.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use super::layout::{Identity, LONGEST, WANTED, identity};

pub const HERE: u64 = -100i64 as u64;
pub const NOT_THERE: i64 = -2;
/// Flags of `statx`.
pub const NO_FOLLOW: u64 = 0x100;
pub const EMPTY_PATH: u64 = 0x1000;

pub struct File {
    pub identity: Identity,
    pub is_regular: bool,
    pub size: u64,
    pub blocks: u64,
}

/// Builds a path.
pub struct Writer<'a>(core::slice::IterMut<'a, u8>);

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self(buffer.iter_mut())
    }

    pub fn add(&mut self, bytes: impl IntoIterator<Item = u8>) -> &mut Self {
        bytes.into_iter().zip(&mut self.0).for_each(|(byte, place)| *place = byte);
        self
    }

    /// Fails if it is too long.
    pub fn end(&mut self) -> Option<()> {
        self.0.next().map(|place| *place = 0)
    }
}

pub fn digits(number: u64) -> impl Iterator<Item = u8> {
    let first = core::iter::successors(Some(1u64), |unit| unit.checked_mul(10));
    let first = first.take_while(|unit| *unit <= number).last().unwrap_or(1);
    let units = core::iter::successors(Some(first), |unit| Some(unit / 10));
    units.map_while(move |unit| Some(b'0' + (number.checked_div(unit)? % 10) as u8))
}

/// The bytes of a path argument. A zero follows them.
pub fn text<'a>(address: u64) -> Option<&'a [u8]> {
    let start = address as *const u8;
    for len in 0..LONGEST {
        let place = address.wrapping_add(len as u64);
        if (len == 0 || place.is_multiple_of(4096)) && !is_readable(place) {
            break;
        }
        // SAFETY: the kernel has just read from that page.
        if unsafe { start.add(len).read_volatile() } == 0 {
            // SAFETY: these bytes have just been read.
            return (len > 0).then(|| unsafe { core::slice::from_raw_parts(start, len) });
        }
    }
    None
}

/// A program may pass a bad address, and expects an error and no signal.
fn is_readable(address: u64) -> bool {
    const RT_SIGPROCMASK: i64 = 14;
    const INVALID: i64 = -22;
    // SAFETY: the kernel reads a word, and then refuses the first argument.
    unsafe { call(RT_SIGPROCMASK, [u64::MAX, address & !7, 0, 8, 0]) == INVALID }
}

pub fn examine_open(fd: u64) -> Option<File> {
    examine(fd, c"".as_ptr().cast(), EMPTY_PATH).ok()
}

/// Fails with the result of `statx`, which is 0 if that tells too little.
pub fn examine(base: u64, path: *const u8, flags: u64) -> Result<File, i64> {
    const STATX: i64 = 332;
    let mut answer = MaybeUninit::<[u64; 32]>::uninit();
    let args = [base, path as u64, flags, WANTED.into(), answer.as_mut_ptr() as u64];
    // SAFETY: the kernel checks `path`, and fills the answer if it succeeds.
    let answer = unsafe {
        match call(STATX, args) {
            0 => answer.assume_init_ref(),
            error => return Err(error),
        }
    };
    let (is_regular, identity) = (answer[3] >> 44 & 0xf == 8, identity(answer).ok_or(0)?);
    Ok(File { identity, is_regular, size: answer[5], blocks: answer[6] })
}

/// # Safety
/// The call may write only to memory that the caller has for that.
pub unsafe fn call(number: i64, [a, b, c, d, e]: [u64; 5]) -> i64 {
    let result;
    // SAFETY: the caller answers for the memory, and these are all the registers that change.
    unsafe {
        core::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b,
            in("rdx") c, in("r10") d, in("r8") e, out("rcx") _, out("r11") _, options(nostack));
    }
    result
}
