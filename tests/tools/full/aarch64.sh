# shellcheck shell=bash disable=SC2154
# A Rust with the aarch64 standard library, a cross compiler, and an emulator. The emulator is only
# unpacked, since its package would register it with this machine's kernel.
install_tool() {
    need gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    update_lists
    unpack "$1/qemu" qemu-user-static
    mv "$1/qemu/usr/bin/qemu-aarch64-static" "$1"
    rm -rf "$1/qemu"
    conda "$1/rust" rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0
    mkdir "$1/bin"
    ln -s "$1"/rust/bin/{cargo,rustc} "$1/bin"
    ln -sf "$1/qemu-aarch64-static" "$tools/bin"
    ln -sfn "$1/bin" "$tools/rust-with-aarch64"
}
