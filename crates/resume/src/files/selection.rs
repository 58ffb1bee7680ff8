//! Which calls on files the tracer sees, whatever their descriptor. [`watch`](super::watch) adds others.

use libc::*;

use crate::trace::filter::{Filter, Test};

/// Each with the index of its flags.
const OPENS: [(i64, u32); 2] = [(SYS_open, 1), (SYS_openat, 2)];
/// These are common, and mostly need nothing done once they have run.
const QUICK: [i64; 18] = [
    SYS_creat,
    SYS_mkdir,
    SYS_mkdirat,
    SYS_symlink,
    SYS_symlinkat,
    SYS_unlink,
    SYS_unlinkat,
    SYS_rmdir,
    SYS_rename,
    SYS_renameat,
    SYS_renameat2,
    SYS_pwrite64,
    SYS_pwritev,
    SYS_pwritev2,
    SYS_ftruncate,
    SYS_chmod,
    SYS_fchmod,
    SYS_fchmodat,
];

/// Selects all calls that need the journal.
pub fn select(filter: &mut Filter) {
    let makes = [SYS_openat2, SYS_memfd_create, SYS_mknod, SYS_mknodat, SYS_bind];
    let others = [SYS_link, SYS_linkat, SYS_truncate, SYS_fallocate, SYS_fchmodat2];
    filter.select(&[&QUICK[..], &makes, &others].concat(), &[]);
    for (call, flags) in OPENS {
        filter.select(&[call], &[Test::Lacks(flags, O_PATH)]);
    }
    filter.select(&[SYS_mmap], &[Test::Has(3, MAP_SHARED), Test::Lacks(3, MAP_ANONYMOUS)]);
    for has_offset in [Test::Has(3, !0), Test::IsLarge(3)] {
        filter.select(&[SYS_copy_file_range, SYS_splice], &[has_offset]);
    }
    filter.select(&[SYS_madvise], &[Test::Is(2, MADV_REMOVE)]);
    const UNRESERVE_AND_ZERO: [Ioctl; 3] = [0x4030_5829, 0x4030_582b, 0x4030_5839];
    for request in [FICLONE, FICLONERANGE].into_iter().chain(UNRESERVE_AND_ZERO) {
        filter.select(&[SYS_ioctl], &[Test::Is(1, request as i32)]);
    }
}

/// Selects those of them that can do without a stop. If the tracer `translates` ids, which a path in
/// `/proc` may hold, it must also see the opens with `O_PATH`.
pub fn select_quick(filter: &mut Filter, translates: bool) {
    filter.select(&QUICK, &[]).select(&[SYS_ioctl], &[Test::Is(1, FICLONE as i32)]);
    let others = O_APPEND | if translates { 0 } else { O_PATH };
    for (call, flags) in OPENS {
        for kind in [Test::Lacks(flags, O_ACCMODE), Test::Has(flags, O_CREAT)] {
            filter.select(&[call], &[kind, Test::Lacks(flags, others)]);
        }
    }
}

pub fn may_be_quick(call: i64, args: [u64; 6]) -> bool {
    QUICK.contains(&call)
        || OPENS.iter().any(|open| open.0 == call)
        || (call, args[1] as i32) == (SYS_ioctl, FICLONE as i32)
}
