# shellcheck shell=bash
# containerd 2.x, which AL2023 has. Debian 12 has 1.6, so it comes from the second suite after that.
install_tool() {
    update_lists forky
    unpack "$1" containerd/forky
    # The guests have this machine's C library, which a later suite's build may outgrow.
    "$1/usr/bin/containerd" --version
    ln -sfn "$1" "${tools:?}/containerd-2"
}
