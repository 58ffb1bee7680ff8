#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    nvthreads::fuzz_image(input);
});
