//! The `nodeprep-agent` command.

fn main() -> std::process::ExitCode {
    pin_host_lookups();
    nodeprep_agent::cli::main()
}

/// A static glibc still loads the host's name-service modules, and crashes on those of another
/// version. The two sources named here are built in.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn pin_host_lookups() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: both arguments are static C strings, and no other thread has started.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

#[cfg(not(target_env = "gnu"))]
fn pin_host_lookups() {}
