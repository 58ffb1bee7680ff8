//! Takes a stopped thread out of the agent, to where it would be without one.

use std::io;
use std::mem::offset_of;

use zerocopy::IntoBytes;

use super::equip::{List, own};
use super::labels;
use super::layout::{Frame, OWN, Own, SITE_BELOW_STACK};
use crate::name::Name;
use crate::sys::memory::Memory;
use crate::sys::task::Task;
use crate::trace::filter::EXEMPT;

/// Puts it before its call, or behind it if the agent has made that. With `is_failed`, the agent has
/// caused a fault, and has made no call. Returns whether it was in the agent.
pub fn evict(task: Task, is_failed: bool) -> io::Result<bool> {
    let (mut regs, memory) = (task.regs()?, Memory(task));
    if !(*EXEMPT..*EXEMPT + OWN as u64).contains(&regs.rip) {
        let way_back =
            |list: List| list.sites().iter().find_map(|it| it.way_back(memory, regs.rip));
        // What faults in a pad is the program's own instruction.
        if let Some(address) = List::of(task).and_then(way_back) {
            regs.rip = address;
            task.set_regs(&regs)?;
        }
        return Ok(false);
    }
    let [entry, taken, saved, released, calling, end] = labels();
    let has_key = match regs.rip {
        at if (entry..taken).contains(&at) => false,
        at if (taken..saved).contains(&at) => regs.r11 != 0,
        at if (released..calling).contains(&at) => false,
        at if (calling..end).contains(&at) => {
            regs.rcx = memory.read(regs.rsp - SITE_BELOW_STACK as u64)?;
            false
        }
        _ => {
            let frame = own(offset_of!(Own, frame));
            let general: [u64; 15] = memory.read(frame + offset_of!(Frame, general) as u64)?;
            general.write_to_prefix(regs.as_mut_bytes()).expect("they come first");
            regs.rsp = memory.read(frame + offset_of!(Frame, stack) as u64)?;
            task.set_fxsave(memory.read(frame + offset_of!(Frame, vectors) as u64)?)?;
            let shelving: u64 = memory.read(own(offset_of!(Own, shelving)))?;
            if shelving != 0 {
                let shelf = Name::from(memory.read_string(own(offset_of!(Own, shelf)))?);
                if shelf.symlink_metadata().is_ok_and(|found| found.is_file()) {
                    (regs.rax, regs.rcx) = (0, shelving + 2);
                }
                memory.write(own(offset_of!(Own, shelving)), &0u64)?;
            }
            true
        }
    };
    let is_made = (calling + 2..end).contains(&regs.rip);
    if is_made && !is_failed {
        // The kernel may yet restart it, and then at the program's own instruction.
        regs.rip = regs.rcx + 2;
    } else {
        regs.rax = if is_made { regs.call } else { regs.rax };
        (regs.rip, regs.call) = (regs.rcx, -1);
    }
    task.set_regs(&regs)?;
    if has_key {
        memory.write(own(offset_of!(Own, key)), &1u64)?;
    }
    Ok(true)
}
