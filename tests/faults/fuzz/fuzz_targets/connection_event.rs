#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    verbs_inside::decoders::connection_event(input);
});
