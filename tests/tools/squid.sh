# shellcheck shell=bash
# Squid, as a proxy that inspects TLS. It is only unpacked, so that it does not become a service.
install_tool() {
    need libcap2 libecap3 libgssapi-krb5-2 libldap-2.5-0 libltdl7 libnetfilter-conntrack3 libnettle8 libtdb1 libxml2
    update_lists
    unpack "$1" squid-openssl squid-common squid-langpack
    ln -sfn "$1" "${tools:?}/squid"
}
