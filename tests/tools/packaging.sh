# shellcheck shell=bash disable=SC2154
# rpm, actionlint and two Packers. Debian's old one still has the Amazon builder built in;
# conda-forge's is current, but its Amazon plugin is a separate download.
install_tool() {
    need jq rpm
    update_lists
    unpack "$1/debian" packer
    conda "$1/conda" actionlint=1.7 packer=1.15
    ln -sf "$1"/conda/bin/{actionlint,packer} "$tools/bin"
    ln -sf "$1/debian/usr/bin/packer" "$tools/bin/packer-with-amazon"
}
