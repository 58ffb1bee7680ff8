//! The program and the libraries that the loader has mapped.

#![allow(unsafe_code)]
#![allow(unsafe_op_in_unsafe_fn, reason = "the bodies read what the loader has mapped")]

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;

use elf::abi;
use libc::dl_phdr_info;

#[derive(Clone, Default)]
pub struct Object {
    /// Empty for the program.
    pub path: CString,
    pub code: Range<usize>,
    /// The names of the libraries that it is linked with.
    pub needed: Vec<CString>,
    /// What was added to its addresses.
    pub base: usize,
    headers: Vec<libc::Elf64_Phdr>,
}

impl Object {
    pub fn name(&self) -> &[u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Its segments of one kind that have all of `flags`.
    pub fn segments(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let headers =
            self.headers.iter().filter(move |it| it.p_type == kind && it.p_flags & flags == flags);
        headers.map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        })
    }

    /// The values with `tag` in its dynamic section. It must still be loaded.
    pub unsafe fn numbers(&self, tag: i64) -> impl Iterator<Item = usize> {
        let entries = self.segments(libc::PT_DYNAMIC, 0).flat_map(|dynamic| dynamic.step_by(16));
        let entries = entries.map(|at| *std::ptr::with_exposed_provenance::<[usize; 2]>(at));
        let entries = entries.take_while(|&[tag, _]| tag != 0);
        entries.filter(move |entry| entry[0] == tag as usize).map(|[_, value]| value)
    }

    /// An address in its dynamic section. The loader relocates those, but where that is read-only.
    pub unsafe fn address(&self, tag: i64) -> Option<usize> {
        self.numbers(tag).next().map(|at| if at < self.base { at + self.base } else { at })
    }
}

pub fn loaded() -> Vec<Object> {
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        (*list.cast::<Vec<Object>>()).push(describe(&*info));
        0
    }
    let mut list = Vec::<Object>::new();
    // SAFETY: the callback gets the list that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut list).cast()) };
    list
}

/// Runs `work` while no library can be unloaded.
pub fn holding_all<R>(work: impl FnOnce() -> R) -> R {
    unsafe extern "C" fn run(_: *mut dl_phdr_info, _: usize, work: *mut c_void) -> c_int {
        (*work.cast::<&mut dyn FnMut()>())();
        1
    }
    let (mut work, mut result) = (Some(work), None);
    let mut once: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    // SAFETY: the callback gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(run), (&raw mut once).cast()) };
    result.expect("the program itself is loaded")
}

/// The object that holds the code at `address`.
pub fn containing(address: usize) -> Object {
    loaded().into_iter().find(|object| object.code.contains(&address)).unwrap_or_default()
}

/// This library.
pub fn own() -> Object {
    containing(own as *const () as usize)
}

unsafe fn describe(info: &dl_phdr_info) -> Object {
    let mut object = Object {
        path: CStr::from_ptr(info.dlpi_name).into(),
        base: info.dlpi_addr as usize,
        headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).to_vec(),
        ..Object::default()
    };
    let code = object.segments(libc::PT_LOAD, libc::PF_X).reduce(|a, b| a.start..b.end);
    let strings = object.address(abi::DT_STRTAB).unwrap_or_default();
    let text =
        |at: usize| CStr::from_ptr(std::ptr::with_exposed_provenance(strings + at)).to_owned();
    object.needed = object.numbers(abi::DT_NEEDED).map(text).collect();
    object.code = code.unwrap_or_default();
    object
}
