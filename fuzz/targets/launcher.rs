#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    busmark::fuzzing::launcher(input);
});
