//! Keeps the engine's two descriptors out of the program's reach. The store's are in another table.

use super::call::Call;
use super::gate_table;
use crate::isolated::state::{control, world};
use crate::os::mapping::MemoryFile;
use crate::os::{Errno, Outcome};

fn files() -> [&'static MemoryFile; 2] {
    [&control().published_file, &control().volatile_file]
}

pub fn close(call: &mut Call<'_>) -> Outcome {
    if files().iter().any(|file| file.fd() == call.int(0)) {
        return Err(Errno(libc::EBADF));
    }
    gate_table().signal_files.forget(call.int(0) as u32..=call.int(0) as u32);
    call.forward()
}

pub fn close_range(call: &mut Call<'_>) -> Outcome {
    let (mut first, last) = (call.int(0) as u32, call.int(1) as u32);
    if call.int(2) as u32 & libc::CLOSE_RANGE_CLOEXEC == 0 {
        gate_table().signal_files.forget(first..=last);
    }
    let mut ours = files().map(|file| file.fd() as u32);
    ours.sort_unstable();
    for fd in ours.into_iter().filter(move |fd| (first..=last).contains(fd)) {
        if first < fd {
            call.arguments[..2].copy_from_slice(&[first as usize, fd as usize - 1]);
            call.make()?;
        }
        if fd == last {
            return Ok(0);
        }
        first = fd + 1;
    }
    call.arguments[..2].copy_from_slice(&[first as usize, last as usize]);
    call.make()
}

pub fn duplicate(call: &mut Call<'_>) -> Outcome {
    if let Some(file) = files().into_iter().find(|file| file.fd() == call.int(1)) {
        world().with(|_| file.move_aside())?;
    }
    call.forward()
}
