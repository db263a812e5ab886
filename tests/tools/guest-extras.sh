# shellcheck shell=bash disable=SC2154
# What an EKS image has and the guest's tree lacks: sudo, and rpm with its libraries.
install_tool() {
    update_lists
    unpack "$1/sudo" sudo
    unpack "$1/rpm" rpm rpm-common librpm9 librpmio9 libpopt0 liblua5.3-0 libgomp1
    ln -sfn "$1" "$tools/guest-extras"
}
