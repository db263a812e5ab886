//! `plan` and `inspect` read user data that any tool may have written or merged.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = nodeprep_core::user_data::read(bytes);
});
