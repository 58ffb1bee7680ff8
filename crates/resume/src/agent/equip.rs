//! Puts an agent into a stopped process, and takes it out again.
//!
//! The process itself holds the list of its diverted sites, so a fork passes that on with them.

use std::fs::File;
use std::io;
use std::mem::offset_of;

use libc::*;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::desk::Desk;
use super::layout::{Lane, NOTES, OWN, Own, PERMITS, Permits, STACK_TOP};
use super::site::Site;
use super::{CODE, labels};
use crate::sys::memory::Memory;
use crate::sys::proc;
use crate::sys::task::Task;
use crate::trace::courier::Courier;
use crate::trace::filter::EXEMPT;
use crate::trace::handle::Handle;

const SPAN: u64 = (NOTES + size_of::<Lane>()) as u64;
/// Where the list is, behind the code.
const LIST: u64 = 0x8000;
const _: () = assert!(CODE.len() <= LIST as usize && PERMITS + size_of::<Permits>() <= NOTES);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct List {
    /// The complement of its own address, which nothing else is likely to hold there.
    sign: u64,
    count: u64,
    sites: [Site; 32],
}

impl List {
    /// `None` if the process has no agent.
    pub fn of(task: Task) -> Option<Self> {
        Memory(task).read(*EXEMPT + LIST).ok().filter(|list: &Self| list.sign == !(*EXEMPT + LIST))
    }

    pub fn sites(&self) -> &[Site] {
        self.sites.get(..self.count as usize).unwrap_or_default()
    }
}

/// The address of a field of [`Own`].
pub(super) fn own(offset: usize) -> u64 {
    *EXEMPT + (OWN + offset) as u64
}

/// The lane that the agent of a stopped process writes to.
pub fn lane_of(task: Task) -> Option<usize> {
    let [key, lane]: [u64; 2] = Memory(task).read(own(offset_of!(Own, key))).ok()?;
    (key == 1 && List::of(task).is_some()).then_some(lane as usize)
}

/// Leads the `calls`, each an address and a number, through an agent that writes to `lane`.
pub fn add(
    (handle, process): (&Handle, Task),
    desk: &mut Desk,
    lane: usize,
    calls: &[(u64, i64)],
) -> io::Result<()> {
    let (memory, maps) = (Memory(handle.task), proc::maps(handle.task, false)?);
    let found = List::of(handle.task);
    let (is_new, mut list) = (found.is_none(), found.unwrap_or_else(List::new_zeroed));
    let old = list.count as usize;
    for &call in calls {
        let site = Site::plan((memory, &maps), call, list.sites());
        if let Some((site, place)) = site.zip(list.sites.get_mut(list.count as usize)) {
            (*place, list.count) = (site, list.count + 1);
        }
    }
    if list.count == 0 || has_shadow_stack(handle.task)? {
        return Ok(());
    }
    let map = |offset: usize, len: usize, access: i32, flags: i32, file: [u64; 2]| {
        let (start, access) = (*EXEMPT + offset as u64, access as u64);
        handle
            .remote()?
            .call(SYS_mmap, &[start, len as u64, access, flags as u64, file[0], file[1]])
    };
    const PRIVATE: i32 = MAP_PRIVATE | MAP_ANONYMOUS;
    list.sign = !(*EXEMPT + LIST);
    if is_new {
        map(0, SPAN as usize, PROT_READ | PROT_EXEC, PRIVATE | MAP_FIXED_NOREPLACE, [!0, 0])?;
    }
    // Without the list, nothing would take the mapping away again.
    let listed = memory.write(*EXEMPT + LIST, &list);
    listed.inspect_err(|_| drop(is_new.then(|| unmap(handle))))?;
    if lane_of(handle.task).is_none() {
        let (remote, (offset, count)) = (handle.remote()?, desk.open_lane(lane)?);
        let share = |courier: &Courier, file: &File, at, len, access, offset| {
            let fd = courier.give(remote, file)?;
            let mapped = map(at, len, access, MAP_SHARED | MAP_FIXED, [fd, offset]);
            remote.close(fd).and(mapped)
        };
        let (courier, both) = (Courier::open(remote, process)?, PROT_READ | PROT_WRITE);
        let shared =
            share(&courier, &desk.permits_file, PERMITS, size_of::<Permits>(), PROT_READ, 0)
                .and_then(|_| {
                    share(&courier, &desk.notes_file, NOTES, size_of::<Lane>(), both, offset)
                });
        courier.close(remote).and(shared)?;
        map(OWN, STACK_TOP - OWN, both, PRIVATE | MAP_FIXED, [!0, 0])?;
        remote.call(SYS_madvise, &[own(0), (STACK_TOP - OWN) as u64, MADV_WIPEONFORK as u64])?;
        memory.write(*EXEMPT, CODE)?;
        memory.write(own(offset_of!(Own, key)), &[1, lane as u64, count])?;
    }
    list.sites()[old..].iter().try_for_each(|site| site.divert(memory, labels()[0]))
}

/// Takes out the agent, if there is one. No thread may be in it.
pub fn remove(handle: &Handle) -> io::Result<()> {
    // A process whose memory is closed to the tracer only seems to have none.
    Memory(handle.task).forced()?;
    let Some(list) = List::of(handle.task) else { return Ok(()) };
    list.sites().iter().try_for_each(|site| site.mend(Memory(handle.task)))?;
    unmap(handle)
}

fn unmap(handle: &Handle) -> io::Result<()> {
    handle.remote()?.call(SYS_munmap, &[*EXEMPT, SPAN]).map(drop)
}

/// A thread that has one cannot be taken out of a function.
fn has_shadow_stack(task: Task) -> io::Result<bool> {
    let status = std::fs::read(proc::path(task, "status"))?;
    Ok(String::from_utf8_lossy(&status).contains("x86_Thread_features:\tshstk"))
}
