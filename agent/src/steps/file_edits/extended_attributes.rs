//! Carries a file's SELinux label and its ACL over to the file that replaces it.

use std::{fs::File, io};

/// `to` may have inherited an ACL from its directory, which goes if `from` has none.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn copy(from: &File, to: &File) -> io::Result<()> {
    use std::{ffi::CStr, os::fd::AsRawFd};

    use nix::{errno::Errno, libc};

    const LABEL: &CStr = c"security.selinux";
    const ACL: &CStr = c"system.posix_acl_access";
    /// The kernel's limit on a value. Source: xattr(7).
    const MAX_BYTES: usize = 64 << 10;

    let get = |file: &File, name: &CStr| {
        let mut value = vec![0_u8; MAX_BYTES];
        // SAFETY: the name ends in a NUL, and the kernel writes no more than the buffer's length.
        let length = unsafe {
            let buffer = value.as_mut_ptr().cast();
            libc::fgetxattr(file.as_raw_fd(), name.as_ptr(), buffer, value.len())
        };
        match Errno::result(length) {
            Ok(length) => Ok(Some(value[..length.unsigned_abs()].to_vec())),
            Err(Errno::ENODATA | Errno::EOPNOTSUPP) => Ok(None),
            Err(error) => Err(error),
        }
    };
    for name in [LABEL, ACL] {
        let wanted = get(from, name)?;
        if wanted == get(to, name)? {
            continue;
        }
        let draft = to.as_raw_fd();
        // SAFETY: the name ends in a NUL, and the kernel reads no more than the value's length.
        let status = unsafe {
            match &wanted {
                Some(value) => {
                    libc::fsetxattr(draft, name.as_ptr(), value.as_ptr().cast(), value.len(), 0)
                }
                None if name == ACL => libc::fremovexattr(draft, name.as_ptr()),
                None => continue,
            }
        };
        Errno::result(status)?;
    }
    Ok(())
}

/// Only `nodeprep try` runs here, in a scratch root.
#[cfg(not(target_os = "linux"))]
pub fn copy(_: &File, _: &File) -> io::Result<()> {
    Ok(())
}
