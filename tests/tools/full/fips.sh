# shellcheck shell=bash disable=SC2154
# What AWS-LC's FIPS module is built with.
install_tool() {
    need perl
    conda "$1" go-nocgo cmake
    ln -sf "$1"/bin/{go,cmake} "$tools/bin"
}
