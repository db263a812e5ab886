# shellcheck shell=bash
# dnf and the tools that make an RPM repository, with all that they depend on, as a layer for a chroot.
install_tool() {
    local packages
    update_lists
    mapfile -t packages < <(
        apt_get -o Dir::State::status=/dev/null -o quiet=0 install --simulate --no-install-recommends \
            dnf rpm createrepo-c | awk '$1 == "Inst" { print $2 }'
    )
    unpack "$1" "${packages[@]}"
    ln -sfn "$1" "${tools:?}/dnf"
}
