#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skelf_client::fuzz::replies(bytes));
