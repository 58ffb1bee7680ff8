/* One run of code and constants. Nothing relocates it, so nothing in it may hold an address. */
ENTRY(nv_start)
SECTIONS {
  .text 0 : { KEEP(*(.text.nv_start)) *(.text .text.* .rodata .rodata.*) }
  .forbidden : { *(.got .data .data.* .bss .bss.*) }
  ASSERT(SIZEOF(.forbidden) == 0, "the agent must have no statics, no panics and no calls to libc")
  /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note.* .comment .interp) }
}
