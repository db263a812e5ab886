//! Tells which block device is the volume that the launch template attaches as `/dev/sdf`, say.
//!
//! NVMe names follow the order of probing. EC2 puts the mapping's name in the controller's identify
//! data, from which Amazon Linux makes a link; other images have no such link.

use crate::host::Host;

const EBS: &str = "Amazon Elastic Block Store";
const IDENTIFY_BYTES: usize = 4096;
/// The vendor's part of the identify data starts with the name, padded with spaces.
const NAME: std::ops::Range<usize> = 3072..3104;

/// Whether the disk `name`, of this `model`, is the volume `wanted`.
pub(super) fn is_mapped_as(host: &Host, name: &str, model: &str, wanted: &str) -> bool {
    let (root, path) = (&host.root, format!("/dev/{name}"));
    let spellings = [wanted.to_owned(), wanted.replacen("sd", "xvd", 1)];
    // An instance without NVMe shows its volumes under their Xen names.
    if model != EBS {
        return name == spellings[1];
    }
    let mapped = host.is_live().then(|| identify(&path)).flatten().and_then(|data| mapped_name(&data));
    match mapped {
        Some(mapped) => spellings.contains(&mapped),
        None => spellings.iter().any(|spelling| root.same_file(&format!("/dev/{spelling}"), &path)),
    }
}

fn mapped_name(identify: &[u8; IDENTIFY_BYTES]) -> Option<String> {
    let name = str::from_utf8(&identify[NAME]).ok()?.trim_matches([' ', '\0']).trim_start_matches("/dev/");
    (!name.is_empty()).then(|| name.into())
}

/// The controller's answer to NVMe's Identify.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn identify(path: &str) -> Option<[u8; IDENTIFY_BYTES]> {
    use std::os::fd::AsRawFd;

    /// The kernel's `nvme_passthru_cmd`.
    #[repr(C)]
    #[derive(Default)]
    struct AdminCommand {
        opcode: u8,
        unused: [u8; 23],
        address: u64,
        metadata_length: u32,
        length: u32,
        /// Command words 10 to 15, the timeout and the result.
        words: [u32; 8],
    }
    const _: () = assert!(size_of::<AdminCommand>() == 72);
    /// `NVME_IOCTL_ADMIN_CMD`, the same on x86-64 and arm64.
    const ADMIN_COMMAND: u32 = 0xc048_4e41;

    let (device, mut data) = (std::fs::File::open(path).ok()?, [0; IDENTIFY_BYTES]);
    let (address, length) = (data.as_mut_ptr() as u64, IDENTIFY_BYTES as u32);
    let mut command = AdminCommand { opcode: 6, address, length, ..AdminCommand::default() };
    // Of the controller, not of a namespace.
    command.words[0] = 1;
    // SAFETY: the command has the kernel's layout, and names a buffer of the length that it states.
    let status = unsafe { nix::libc::ioctl(device.as_raw_fd(), ADMIN_COMMAND as _, &raw mut command) };
    (status == 0).then_some(data)
}

#[cfg(not(target_os = "linux"))]
fn identify(_: &str) -> Option<[u8; IDENTIFY_BYTES]> {
    None
}

#[cfg(test)]
mod tests {
    use super::{IDENTIFY_BYTES, mapped_name};

    #[test]
    fn the_name_is_read_with_or_without_its_directory() {
        for (written, read) in [("/dev/sdf", Some("sdf")), ("xvdg", Some("xvdg")), ("", None)] {
            let mut data = [0; IDENTIFY_BYTES];
            data[3072..3104].copy_from_slice(format!("{written:32}").as_bytes());
            assert_eq!(mapped_name(&data).as_deref(), read);
        }
    }
}
