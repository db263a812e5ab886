# shellcheck shell=bash
# OpenSCAP with its content, and the programs that CIS's rules are about, as layers for a guest.

# with_dependencies FOLDER PACKAGE...
with_dependencies() {
    local packages
    mapfile -t packages < <(
        apt_get -o Dir::State::status=/dev/null -o quiet=0 install --simulate --no-install-recommends "${@:2}" |
            awk '$1 == "Inst" { print $2 }'
    )
    unpack "$1" "${packages[@]}"
}

install_tool() {
    local content=ssg-al2023-ds.xml
    update_lists
    with_dependencies "$1/programs" aide chrony cron libpam-pwquality logrotate rpcbind sudo
    with_dependencies "$1/scanner" openscap-scanner
    update_lists forky
    unpack "$1/all-content" ssg-nondebian/forky
    # In 0.1.82 one rule conflicts with another that the file lacks, and oscap 1.3.7 to 1.4.6 abort on that.
    sed '/:conflicts idref="xccdf_org.ssgproject.content_rule_sshd_enable_warning_banner"\/>$/d' \
        "$1/all-content/usr/share/xml/scap/ssg/content/$content" >"$1/$content"
    rm -r "$1/all-content"
    ln -sfn "$1" "${tools:?}/openscap"
}
