//! Hides a user namespace, in which the files of all other users and groups seem to be `nobody`'s.
//! An archiver would store that, so the tracer, which is outside, supplies the real owners.

use std::io;
use std::os::unix::fs::MetadataExt;

use libc::*;

use crate::files::found::{Found, Place};
use crate::sys::memory::Memory;
use crate::sys::task::{Regs, Task};
use crate::trace::filter::Filter;

pub const CALLS: [i64; 9] = [
    SYS_stat,
    SYS_lstat,
    SYS_fstat,
    SYS_newfstatat,
    SYS_statx,
    SYS_chown,
    SYS_lchown,
    SYS_fchown,
    SYS_fchownat,
];

pub fn select(filter: &mut Filter) {
    filter.select(&CALLS, &[]);
}

/// At the exit from one of [`CALLS`]: corrects its outcome.
pub fn correct(task: Task, regs: &mut Regs) -> io::Result<()> {
    // The thread still has any path as it was translated.
    let [a, b, c, d, e, _] = task.regs()?.args();
    let find = |directory: u64, path: u64, flags: u64| {
        let follow = flags as i32 & AT_SYMLINK_NOFOLLOW == 0;
        Place::read(task, directory as i32, path)?.find(follow)
    };
    let (here, link) = (AT_FDCWD as u64, AT_SYMLINK_NOFOLLOW as u64);
    let found = || match regs.call {
        SYS_stat | SYS_chown => find(here, a, 0),
        SYS_lstat | SYS_lchown => find(here, a, link),
        SYS_fstat | SYS_fchown => Found::descriptor(task, a as i32),
        SYS_newfstatat => find(a, b, d),
        SYS_statx => find(a, b, c),
        _ => find(a, b, e),
    };
    let owner_field = match regs.call {
        SYS_stat | SYS_lstat | SYS_fstat => b + 28,
        SYS_newfstatat => c + 28,
        SYS_statx => e + 20,
        _ if regs.rax == -i64::from(EINVAL) => {
            let ids = if regs.call == SYS_fchownat { [c, d] } else { [b, c] };
            let [user, group] = ids.map(|id| Some(id as u32).filter(|&id| id != !0));
            let outcome = std::os::unix::fs::chown(found()?.handle(), user, group);
            regs.rax =
                outcome.map_or_else(|e| -i64::from(e.raw_os_error().unwrap_or(EPERM)), |()| 0);
            return Ok(());
        }
        _ => return Ok(()),
    };
    const NOBODY: u32 = 65534;
    if regs.rax == 0 && Memory(task).read::<[u32; 2]>(owner_field)?.contains(&NOBODY) {
        let real = found()?.metadata;
        Memory(task).write(owner_field, &[real.uid(), real.gid()])?;
    }
    Ok(())
}
