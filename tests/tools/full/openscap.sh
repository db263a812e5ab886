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

# Compiles Debian's SELinux policy, under the name that Amazon's has.
compile_policy() {
    local modules=("$1"/usr/share/selinux/default/*.pp.bz2)
    as_root chroot "$1" /usr/sbin/semodule --noreload --store targeted --install "${modules[@]#"$1"}"
    as_root rm -r "$1/var/lib/selinux" "$1/usr/share/selinux"
    cp -rn "$1/etc/selinux/default/." "$1/etc/selinux/targeted"
}

install_tool() {
    local content=ssg-al2023-ds.xml
    update_lists
    with_dependencies "$1/programs" aide chrony cron libpam-pwquality logrotate rpcbind sudo \
        selinux-policy-default
    compile_policy "$1/programs"
    with_dependencies "$1/scanner" openscap-scanner
    update_lists forky
    unpack "$1/all-content" ssg-nondebian/forky
    # In 0.1.82 one rule conflicts with another that the file lacks, and oscap 1.3.7 to 1.4.6 abort on that.
    sed '/:conflicts idref="xccdf_org.ssgproject.content_rule_sshd_enable_warning_banner"\/>$/d' \
        "$1/all-content/usr/share/xml/scap/ssg/content/$content" >"$1/$content"
    rm -r "$1/all-content"
    ln -sfn "$1" "${tools:?}/openscap"
}
