//! Calls about memory: mappings, futexes and barriers.

#![allow(non_upper_case_globals, reason = "libc's names")]

use libc::*;
use pmo::PAGE;

use super::call::Call;
use crate::isolated::smv;
use crate::isolated::state::{Order, order};
use crate::isolated::volatile::{DROPPING, Space};
use crate::layout::is_persistent;
use crate::os::{Errno, Outcome, READ_WRITE, say, stop};
use crate::settings::settings;

pub fn map(call: &mut Call<'_>) -> Outcome {
    let [address, length, third, ..] = call.arguments;
    let is_hint = call.number == SYS_mmap && call.int(3) & (MAP_FIXED | MAP_FIXED_NOREPLACE) == 0;
    if is_persistent(address) && !is_hint {
        return map_persistent(call);
    }
    match call.number {
        SYS_mlock | SYS_mlock2 | SYS_munlock => call.forward(),
        SYS_pkey_mprotect if call.int(3) != -1 => Err(Errno(ENOSYS)),
        number => Space::with(call.local, |space| match number {
            _ if !is_hint && undoes_parcel(call) => {
                say(format_args!(
                    "refused to protect, remap or drop the memory at {address:#x}, which belongs to a \
                     domain or a private stack"
                ));
                Err(Errno(EACCES))
            }
            SYS_mmap => space.mmap(call.arguments),
            SYS_munmap => space.munmap(address, length),
            SYS_brk => space.brk(address),
            SYS_mremap => space.mremap(call.arguments),
            SYS_madvise => space.madvise(address, length, third as i32),
            SYS_shmat => space.shmat(address, length, third),
            SYS_shmdt => space.shmdt(address),
            _ => space.mprotect(address, length, third as i32),
        }),
    }
}

/// Whether the call would change memory that views protect, past their privileges.
fn undoes_parcel(call: &Call<'_>) -> bool {
    let [address, length, new_length, _, target, _] = call.arguments;
    let range = address..address.saturating_add(length);
    match call.number {
        SYS_brk | SYS_shmat | SYS_shmdt => false,
        SYS_madvise if call.int(2) == MADV_DODUMP => smv::is_in_parcel(&range),
        SYS_madvise => DROPPING.contains(&call.int(2)) && !smv::may_write(call.local, &range),
        SYS_mremap if call.int(3) & MREMAP_FIXED != 0 => {
            [range, target..target.saturating_add(new_length)].iter().any(smv::is_in_parcel)
        }
        _ => smv::is_in_parcel(&range),
    }
}

/// The protection of persistent memory is how the engine tracks it.
fn map_persistent(call: &mut Call<'_>) -> Outcome {
    let [address, length, ..] = call.arguments;
    match (call.number, call.int(2)) {
        (SYS_madvise, MADV_DONTNEED) if address.is_multiple_of(PAGE) => {
            for page in (address..address.saturating_add(length))
                .step_by(PAGE)
                .take_while(|&page| is_persistent(page))
            {
                if call.read::<[u8; PAGE]>(page)? != [0; PAGE] {
                    call.write(page, [0_u8; PAGE])?;
                }
            }
            Ok(0)
        }
        (SYS_madvise, MADV_WIPEONFORK) => Err(Errno(EINVAL)),
        (SYS_madvise | SYS_munlock, _) | (SYS_mprotect, READ_WRITE) => Ok(0),
        (SYS_mlock | SYS_mlock2, _) => Err(Errno(ENOMEM)),
        _ => {
            say(format_args!(
                "refused to protect or remap the persistent memory at {address:#x}; \
                 a program that does so with memory from malloc needs --persist named or process"
            ));
            Err(Errno(EACCES))
        }
    }
}

/// It would fill the terabytes that the engine reserves.
pub fn lock_all() -> Outcome {
    say(format_args!("refused to lock all memory, which only --persist process supports"));
    Err(Errno(ENOMEM))
}

pub fn futex(call: &mut Call<'_>) -> Outcome {
    let (address, operation) = (call.arguments[0], call.int(1) & FUTEX_CMD_MASK);
    if is_persistent(address) {
        if [FUTEX_WAKE, FUTEX_WAKE_BITSET].contains(&operation) {
            return Ok(0);
        }
        stop(format_args!(
            "a thread waits on a futex in persistent memory, at {address:#x}, as std::future and \
             atomic waits do. It would never see the wake-up: use --threads shared, keep that object \
             in volatile memory (--persist named), or use --persist process"
        ));
    }
    call.arguments[1] &= !(FUTEX_PRIVATE_FLAG as usize);
    call.forward()
}

/// The kernel's private barrier would reach only the calling thread.
pub fn barrier(call: &mut Call<'_>) -> Outcome {
    if ![MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE]
        .contains(&call.int(0))
    {
        return call.make();
    }
    order(call.local, Order::Pass);
    Ok(0)
}

/// The kernel would use a ring's buffers long after the call, when their pages may be protected.
/// Programs fall back to plain calls where it is missing.
pub fn io_uring(call: &mut Call<'_>) -> Outcome {
    let is_refused = settings().heap || !settings().files.is_empty();
    if is_refused { Err(Errno(ENOSYS)) } else { call.forward() }
}
