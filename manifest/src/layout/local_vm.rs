//! The serial numbers of a local VM's disks. QEMU cannot give a disk EC2's model name, so these tell the agent which is which.

/// The model of every NVMe disk that QEMU makes.
pub const MODEL: &str = "QEMU NVMe Ctrl";
/// Starts the serial number of a disk that counts as instance store.
pub const INSTANCE_STORE: &str = "nodeprep-store-";
/// Comes before the device name of a volume, such as `sdf`.
pub const VOLUME: &str = "nodeprep-";
