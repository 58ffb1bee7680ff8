//! The program and the libraries that the loader has mapped.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;

use libc::dl_phdr_info;

#[derive(Clone, Default)]
pub struct Object {
    /// Empty for the program.
    pub path: CString,
    pub code: Range<usize>,
    /// The names of the libraries that it is linked with.
    pub needed: Vec<CString>,
}

impl Object {
    pub fn name(&self) -> &[u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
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

/// The object that holds the code at `address`.
pub fn containing(address: usize) -> Object {
    loaded().into_iter().find(|object| object.code.contains(&address)).unwrap_or_default()
}

/// This library.
pub fn own() -> Object {
    containing(own as *const () as usize)
}

unsafe fn describe(info: &dl_phdr_info) -> Object {
    const NEEDED: usize = 1;
    const STRINGS: usize = 5;
    let (base, headers) = (
        info.dlpi_addr as usize,
        std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
    );
    let span = |header: &libc::Elf64_Phdr| {
        let start = base.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    };
    let code = headers
        .iter()
        .filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0);
    let code = code.map(span).reduce(|a, b| a.start..b.end).unwrap_or_default();
    let dynamic = headers
        .iter()
        .find(|header| header.p_type == libc::PT_DYNAMIC)
        .map(span)
        .unwrap_or_default();
    let entries =
        dynamic.step_by(16).map(|at| *std::ptr::with_exposed_provenance::<[usize; 2]>(at));
    let entries = entries.take_while(|&[tag, _]| tag != 0);
    // The loader relocates this entry, but where the table is read-only.
    let strings = entries
        .clone()
        .find(|&[tag, _]| tag == STRINGS)
        .map_or(0, |[_, at]| if at < base { at + base } else { at });
    let text = |at: usize| CStr::from_ptr(std::ptr::with_exposed_provenance(at)).to_owned();
    let needed =
        entries.filter(|&[tag, _]| tag == NEEDED).map(|[_, at]| text(strings + at)).collect();
    Object { path: CStr::from_ptr(info.dlpi_name).into(), code, needed }
}
