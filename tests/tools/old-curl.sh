# shellcheck shell=bash
# curl 7.81, which Ubuntu 22.04 has.
install_tool() {
    conda "$1" curl=7.81
    ln -sfn "$1" "${tools:?}/old-curl"
}
