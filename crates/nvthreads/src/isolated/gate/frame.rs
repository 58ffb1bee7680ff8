//! A copy of the program's state at a system call, to continue from on behalf of another process.

#![allow(unsafe_code)]

use std::ptr;

use crate::os::signal::Context;
use crate::os::sys;

/// Room for the vector registers of any processor, matrix tiles included.
#[repr(align(64))]
struct Vectors([u8; 32 << 10]);

/// Where the kernel notes the size of all the vector state, after a magic number.
const SIZE_AT: usize = 468;

pub struct Frame {
    pub context: Context,
    vectors: Vectors,
}

impl Frame {
    pub fn copy(context: &Context) -> Self {
        let (mut vectors, source) = (Vectors([0; _]), context.machine.fpregs.cast::<u8>());
        // SAFETY: the kernel saved that many bytes there, and at least the 512 of the legacy area.
        unsafe {
            let size = source.add(SIZE_AT).cast::<u32>().read() as usize;
            ptr::copy_nonoverlapping(
                source,
                vectors.0.as_mut_ptr(),
                size.clamp(512, size_of::<Vectors>()),
            );
        }
        Self { context: *context, vectors }
    }

    /// Returns `result` from the call, on `stack` unless that is 0.
    pub fn resume(&mut self, result: i64, stack: usize) -> ! {
        let machine = &mut self.context.machine;
        machine.gregs[libc::REG_RAX as usize] = result;
        if stack != 0 {
            machine.gregs[libc::REG_RSP as usize] = stack as i64;
        }
        machine.fpregs = self.vectors.0.as_mut_ptr().cast();
        // SAFETY: this is the state in which the program made the call, and the stack that it gave.
        unsafe { sys::resume(sys::input(&self.context)) }
    }
}
