//! One system call of the program, and access to the memory that it names.
//!
//! The program has asked the kernel to make this call and to use that memory, so doing either in its
//! place is as sound as the program is.

#![allow(unsafe_code)]

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use domains::fault::Access;
use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RSI};

use crate::isolated::smv;
use crate::isolated::state::Local;
use crate::layout::TOP;
use crate::os::signal::Context;
use crate::os::{Errno, Outcome, sys};

pub struct Call<'a> {
    pub number: i64,
    pub arguments: [usize; 6],
    pub local: &'static Local,
    pub context: &'a mut Context,
}

/// No program maps this much of the start of its addresses.
const NULL_PAGES: usize = 1 << 12;

impl<'a> Call<'a> {
    pub fn of(local: &'static Local, context: &'a mut Context) -> Self {
        let register = |index: i32| context.machine.gregs[index as usize];
        let arguments = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9];
        let arguments = arguments.map(|index| register(index) as usize);
        Self { number: register(REG_RAX), arguments, local, context }
    }

    fn usable(&self, access: Access, address: usize) -> Outcome<()> {
        let usable =
            (NULL_PAGES..TOP).contains(&address) && smv::may_access(self.local, access, address);
        usable.then_some(()).ok_or(Errno(libc::EFAULT))
    }

    /// An argument of type `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// Reads plain data at an address that the call names.
    pub fn read<T: Copy>(&self, address: usize) -> Outcome<T> {
        // SAFETY: see the module.
        self.usable(Access::Read, address)
            .map(|()| unsafe { with_exposed_provenance::<T>(address).read_unaligned() })
    }

    /// Reads what an argument points to, unless it is null.
    pub fn optional<T: Copy>(&self, index: usize) -> Outcome<Option<T>> {
        (self.arguments[index] != 0).then(|| self.read(self.arguments[index])).transpose()
    }

    /// Writes where the call asks for a result, unless that is null.
    pub fn write<T: Copy>(&self, address: usize, value: T) -> Outcome {
        if address != 0 {
            // SAFETY: see the module.
            self.usable(Access::Write, address).map(|()| unsafe {
                with_exposed_provenance_mut::<T>(address).write_unaligned(value)
            })?;
        }
        Ok(0)
    }

    /// The text at an address that the call names.
    pub fn text(&self, address: usize) -> Outcome<&'a std::ffi::CStr> {
        // SAFETY: see the module.
        self.usable(Access::Read, address)
            .map(|()| unsafe { std::ffi::CStr::from_ptr(with_exposed_provenance(address)) })
    }

    /// Makes the call as it now stands, which must not sleep.
    pub fn make(&self) -> Outcome {
        // SAFETY: see the module.
        unsafe { sys::call(self.number, self.arguments) }
    }

    /// Makes a call in the program's place, with the program's handlers free to run meanwhile.
    /// Cancellation can strike at any instruction here, so nothing in it may need dropping.
    #[inline(never)]
    pub fn make_openly(&self, number: i64, arguments: [usize; 6]) -> Outcome {
        self.local.note_waiting(true);
        self.local.leave();
        // SAFETY: see the module.
        let outcome = unsafe { sys::call(number, arguments) };
        self.local.enter();
        self.local.note_waiting(false);
        outcome
    }
}
