//! Calls that move all their bytes unless a signal comes. A program that handles none may rely on
//! that: `dd if=/dev/zero` counts a short read as a whole block.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::*;

use crate::sys::memory::Memory;
use crate::sys::proc::{self, Fields};
use crate::sys::task::{Regs, Task};

/// Whether the call that `regs` returns from may have stopped early only for the tracer.
pub fn was_cut_short(task: Task, regs: &Regs) -> bool {
    let (fd, options) = (regs.args()[0] as i32, socket_flags(regs) as i32);
    let blocks = || io::Result::Ok(Fields::of_descriptor(task, fd)?.flags()? & O_NONBLOCK == 0);
    let would_go_on = || match regs.call {
        SYS_getrandom | SYS_copy_file_range => Ok(true),
        SYS_read => {
            let file = proc::fd_path(task, fd).metadata()?;
            Ok(file.file_type().is_char_device()
                && matches!((major(file.rdev()), minor(file.rdev())), (1, 5 | 8 | 9)))
        }
        SYS_recvfrom | SYS_recvmsg => {
            // Descriptors or credentials end a message by right.
            let has_control = || Memory(task).read::<u64>(regs.args()[1] + 40).map(|len| len > 0);
            Ok(options & (MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT) == MSG_WAITALL
                && !(regs.call == SYS_recvmsg && has_control()?)
                && blocks()?)
        }
        SYS_sendto | SYS_sendmsg if options & MSG_DONTWAIT != 0 => Ok(false),
        SYS_sendfile => blocks(),
        _ => Ok(blocks()? && !proc::fd_path(task, fd).is_file()),
    };
    regs.rax > 0 && rest(task, regs, regs.rax as u64).is_some() && would_go_on().unwrap_or(false)
}

/// The call that moves the next piece after `moved` bytes, if there is more.
pub fn rest(task: Task, regs: &Regs, moved: u64) -> Option<Regs> {
    let (args, mut next) = (regs.args(), *regs);
    // Which arguments are the address and the length. The kernel advances offsets by itself.
    let (address, len) = match regs.call {
        SYS_read | SYS_write | SYS_sendto | SYS_recvfrom => (Some(1), 2),
        SYS_getrandom => (Some(0), 1),
        SYS_sendfile => (None, 3),
        SYS_copy_file_range => (None, 4),
        SYS_writev => return next_piece(task, regs, SYS_write, [args[1], args[2]], moved),
        SYS_sendmsg | SYS_recvmsg => {
            let call = if regs.call == SYS_sendmsg { SYS_sendto } else { SYS_recvfrom };
            return next_piece(task, regs, call, Memory(task).read(args[1] + 16).ok()?, moved);
        }
        _ => return None,
    };
    next.set_arg(len, args[len].checked_sub(moved).filter(|&left| left > 0)?);
    address.into_iter().for_each(|address| next.set_arg(address, args[address] + moved));
    Some(next)
}

/// A plain `call` for the first unfinished piece of a vector, given by its address and length.
fn next_piece(
    task: Task,
    regs: &Regs,
    call: i64,
    vector: [u64; 2],
    mut moved: u64,
) -> Option<Regs> {
    for index in 0..vector[1] {
        let [start, len]: [u64; 2] = Memory(task).read(vector[0] + 16 * index).ok()?;
        if moved < len {
            let mut next = *regs;
            next.call = call;
            next.set_args([regs.args()[0], start + moved, len - moved, socket_flags(regs), 0, 0]);
            return Some(next);
        }
        moved -= len;
    }
    None
}

fn socket_flags(regs: &Regs) -> u64 {
    regs.args()[if matches!(regs.call, SYS_sendmsg | SYS_recvmsg) { 2 } else { 3 }]
}
