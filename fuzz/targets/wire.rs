#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    busmark::fuzzing::wire(input);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    busmark_fuzz::mutate(data, size, most, seed)
});
