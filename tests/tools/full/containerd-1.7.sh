# shellcheck shell=bash
# containerd 1.7, which older AL2023 images have, from the suite after Debian 12.
install_tool() {
    update_lists trixie
    unpack "$1" containerd/trixie
    ln -sfn "$1" "${tools:?}/containerd-1.7"
}
