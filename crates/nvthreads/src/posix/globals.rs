//! Where the program's globals and its first stack are, for views to protect them.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr::with_exposed_provenance as pointer;

use elf::abi;
use libc::{Elf64_Rela, Elf64_Sym};
use pmo::PAGE;

use super::real::real;
use crate::isolated::smv::{Globals, READ, WRITE};
use crate::os::objects::{self, Object};

/// `__libc_start_main`. The export has moved the stack pointer to the page below `first_stack`, so
/// that no frame of `main` shares a page with the arguments and the environment.
pub unsafe extern "C-unwind" fn start_main(
    main: usize,
    count: usize,
    arguments: usize,
    init: usize,
    fini: usize,
    loader_fini: usize,
    stack_end: usize,
) -> c_int {
    real!(__libc_start_main(main, count, arguments, init, fini, loader_fini, stack_end) -> c_int)
}

/// Whether the program starts through [`start_main`]. It does not if it loads this library later.
pub(super) fn is_start_interposed() -> bool {
    // SAFETY: this only looks the symbol up.
    let start = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_start_main".as_ptr()) };
    objects::own().code.contains(&start.addr())
}

/// Where the stack pointer was when the process started.
pub(super) fn first_stack() -> usize {
    unsafe extern "C" {
        static __libc_stack_end: usize;
    }
    // SAFETY: the loader sets it before any other code runs.
    unsafe { __libc_stack_end }
}

/// The writable pages of the executable.
pub(super) fn of_program() -> Globals {
    let program = objects::loaded().swap_remove(0);
    let fixed_end = program.segments(libc::PT_GNU_RELRO, 0).map(|it| it.end).max().unwrap_or(0);
    let pages = program.segments(libc::PT_LOAD, libc::PF_W).map(|segment| {
        segment.start.max(fixed_end) & !(PAGE - 1)..segment.end.next_multiple_of(PAGE)
    });
    let pages: Vec<_> = pages.filter(|pages| !pages.is_empty()).collect();
    // SAFETY: the loader has relocated the program by these very tables.
    let (mut exempt, table) =
        unsafe { (filled_by_loader(&program), program.address(abi::DT_PLTGOT)) };
    exempt.extend(program.segments(libc::PT_DYNAMIC, 0).map(|range| (range, READ)));
    exempt.extend(table.map(|at| (at..at + 3 * size_of::<usize>(), READ)));
    exempt.retain(|(range, _)| pages.iter().any(|pages| pages.contains(&range.start)));
    exempt.sort_by_key(|(range, _)| (range.start, range.end));
    Globals { pages, exempt }
}

/// Each relocated word, and each variable of a library that was copied into the program.
unsafe fn filled_by_loader(program: &Object) -> Vec<(Range<usize>, u32)> {
    let tables = [(abi::DT_RELA, abi::DT_RELASZ), (abi::DT_JMPREL, abi::DT_PLTRELSZ)];
    let tables = tables
        .into_iter()
        .filter_map(|(at, size)| program.address(at).zip(program.numbers(size).next()));
    let symbols = pointer::<Elf64_Sym>(program.address(abi::DT_SYMTAB).unwrap_or_default());
    let relocations = tables.flat_map(|(at, size)| {
        std::slice::from_raw_parts(pointer::<Elf64_Rela>(at), size / size_of::<Elf64_Rela>())
    });
    let describe = |relocation: &Elf64_Rela| {
        let (size, allowed) = match relocation.r_info as u32 {
            abi::R_X86_64_COPY => {
                ((*symbols.add((relocation.r_info >> 32) as usize)).st_size as usize, READ | WRITE)
            }
            abi::R_X86_64_JUMP_SLOT => (size_of::<usize>(), READ | WRITE),
            _ => (size_of::<usize>(), READ),
        };
        let start = program.base.wrapping_add(relocation.r_offset as usize);
        (start..start + size, allowed)
    };
    relocations.map(describe).collect()
}
