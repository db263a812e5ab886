# shellcheck shell=bash
# GRUB for a guest's disk. It is only unpacked, so that it never looks at this machine's disks.
install_tool() {
    need libdevmapper1.02.1
    update_lists
    unpack "$1" grub-common grub2-common grub-pc-bin gettext-base
    ln -sfn "$1" "${tools:?}/grub"
}
