//! The agent as a program of its own, which `build.rs` compiles.

#![no_std]
#![no_main]
#![no_builtins]

mod check;
mod entry;
mod kernel;
mod layout;

/// `flat.ld` makes sure that nothing calls it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
