//! Persistent memory that a system call uses. The kernel does not fault on a protected page; it
//! fails or stops short. So the pages are made ready before the call.

#![allow(non_upper_case_globals, reason = "libc's names")]

use domains::fault::Access;
use libc::*;
use pmo::PAGE;

use super::call::Call;
use crate::isolated::tracking::pages_of;
use crate::isolated::{smv, volatile};

/// The kernel's limit on the entries of a vector or of a batch of messages.
const MOST_ENTRIES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kernel {
    Reads,
    Writes,
}

impl Call<'_> {
    pub fn prepare_buffers(&self) {
        use Kernel::{Reads, Writes};
        let [a, b, c, d, e, f] = self.arguments;
        let times = |count: usize, size: usize| count as u32 as usize * size;
        self.local.tracker().make_room();
        // The most frequent calls come first: their unused arguments must not be taken for pointers.
        match self.number {
            SYS_futex | SYS_close | SYS_lseek | SYS_sched_yield => return,
            SYS_read | SYS_pread64 | SYS_getdents | SYS_getdents64 => {
                return self.buffer(Writes, b, c);
            }
            SYS_write | SYS_pwrite64 => return self.buffer(Reads, b, c),
            SYS_readv | SYS_preadv | SYS_preadv2 => return self.vector(Writes, b, c),
            SYS_writev | SYS_pwritev | SYS_pwritev2 => return self.vector(Reads, b, c),
            SYS_recvmsg => return self.message(Writes, b),
            SYS_sendmsg => return self.message(Reads, b),
            SYS_sendto => {
                return [(b, c), (e, f)].into_iter().for_each(|(at, n)| self.buffer(Reads, at, n));
            }
            SYS_poll => return self.buffer(Writes, a, times(b, size_of::<pollfd>())),
            SYS_epoll_wait => return self.buffer(Writes, b, times(c, size_of::<epoll_event>())),

            SYS_ppoll => self.buffer(Writes, a, times(b, size_of::<pollfd>())),
            SYS_epoll_pwait | SYS_epoll_pwait2 => {
                self.buffer(Writes, b, times(c, size_of::<epoll_event>()))
            }
            SYS_getrandom | SYS_getcwd => self.buffer(Writes, a, b),
            SYS_recvfrom | SYS_readlink | SYS_mq_timedreceive => self.buffer(Writes, b, c),
            SYS_listxattr | SYS_llistxattr | SYS_flistxattr => self.buffer(Writes, b, c),
            SYS_readlinkat | SYS_getxattr | SYS_lgetxattr | SYS_fgetxattr => {
                self.buffer(Writes, c, d)
            }
            SYS_setxattr | SYS_lsetxattr | SYS_fsetxattr => self.buffer(Reads, c, d),
            SYS_msgrcv => self.buffer(Writes, b, c.saturating_add(8)),
            SYS_msgsnd | SYS_mq_timedsend => self.buffer(Reads, b, c.saturating_add(8)),
            SYS_getgroups => self.buffer(Writes, b, times(a, size_of::<gid_t>())),
            SYS_mincore => self.buffer(Writes, c, b / PAGE + 1),
            SYS_vmsplice => self.vector(Writes, b, c),
            SYS_process_vm_readv | SYS_process_vm_writev => {
                let reads = self.number == SYS_process_vm_readv;
                let [near, far] = if reads { [Writes, Reads] } else { [Reads, Writes] };
                self.vector(near, b, c);
                self.vector(far, d, e);
            }
            SYS_recvmmsg | SYS_sendmmsg => {
                let (size, kernel) = (
                    size_of::<mmsghdr>(),
                    if self.number == SYS_recvmmsg { Writes } else { Reads },
                );
                let count = times(c, 1).min(MOST_ENTRIES);
                self.buffer(Writes, b, count * size);
                (0..count).for_each(|index| self.message(kernel, b.wrapping_add(index * size)));
            }
            _ => {}
        }
        // Whatever else a call points to is a path or a structure, of at most a page.
        self.arguments.iter().for_each(|&argument| self.ready(Writes, argument, PAGE));
    }

    #[inline]
    fn buffer(&self, kernel: Kernel, address: usize, length: usize) {
        let access = if kernel == Kernel::Reads { Access::Read } else { Access::Write };
        smv::admit_buffer(self.local, access, address);
        self.ready(kernel, address, length);
    }

    #[inline]
    fn ready(&self, kernel: Kernel, address: usize, length: usize) {
        let pages = pages_of(address, length);
        match kernel {
            Kernel::Writes if pages.is_empty() => {
                volatile::before_write(self.local, &(address..address.saturating_add(length)))
            }
            _ if pages.is_empty() => {}
            Kernel::Reads => self.local.tracker().open(&pages),
            Kernel::Writes => self.local.tracker().own(&pages),
        }
    }

    /// Reading the entries here also makes them readable for the kernel.
    fn vector(&self, kernel: Kernel, address: usize, count: usize) {
        let entries = (0..(count as u32 as usize).min(MOST_ENTRIES))
            .map(|index| address.wrapping_add(index * size_of::<iovec>()));
        for [base, length] in entries.map_while(|entry| self.read::<[usize; 2]>(entry).ok()) {
            self.buffer(kernel, base, length);
        }
    }

    fn message(&self, kernel: Kernel, address: usize) {
        let Ok(message) = self.read::<msghdr>(address) else { return };
        self.buffer(kernel, address, size_of::<msghdr>());
        self.buffer(kernel, message.msg_name.addr(), message.msg_namelen as usize);
        self.buffer(kernel, message.msg_control.addr(), message.msg_controllen);
        self.vector(kernel, message.msg_iov.addr(), message.msg_iovlen);
    }
}
