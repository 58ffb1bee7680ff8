//! The library's own allocations go straight to glibc, never through the `malloc` that it exports.

use std::alloc::{GlobalAlloc, Layout};

/// What glibc's `malloc` guarantees.
const ALIGN: usize = 16;

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut u8;
    fn __libc_calloc(count: usize, size: usize) -> *mut u8;
    fn __libc_memalign(align: usize, size: usize) -> *mut u8;
    fn __libc_realloc(block: *mut u8, size: usize) -> *mut u8;
    fn __libc_free(block: *mut u8);
}

struct Glibc;

#[global_allocator]
static GLIBC: Glibc = Glibc;

// SAFETY: these are glibc's allocator, and larger alignments go through `memalign`.
unsafe impl GlobalAlloc for Glibc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: any size may be asked for, and the alignment is a power of two.
        unsafe {
            match layout.align() {
                ..=ALIGN => __libc_malloc(layout.size()),
                align => __libc_memalign(align, layout.size()),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for `alloc`, and only a block that was had is written.
        unsafe {
            if layout.align() <= ALIGN {
                return __libc_calloc(layout.size(), 1);
            }
            let block = self.alloc(layout);
            block.write_bytes(0, if block.is_null() { 0 } else { layout.size() });
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from this allocator.
        unsafe { __libc_free(block) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from this allocator, and is freed only once it has been copied.
        unsafe {
            if layout.align() <= ALIGN {
                return __libc_realloc(block, size);
            }
            let moved = __libc_memalign(layout.align(), size);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                __libc_free(block);
            }
            moved
        }
    }
}
