"""A real proxy, Squid, that inspects TLS: a client must trust its CA, and needs no other."""

from contextlib import contextmanager

from rig import network
from rig.host import background, run, setting, wait_for, write
from rig.pki import Authority

ADDRESS = f"{network.PROXY_HOST}:{network.PROXY_PORT}"
URL = f"http://{ADDRESS}"

CONFIG = """
http_port 127.0.0.1:{port} ssl-bump generate-host-certificates=on tls-cert={ca} tls-key={key}
sslcrtd_program {squid}/usr/lib/squid/security_file_certgen
sslcrtd_children 1
tls_outgoing_options cafile={origins} default-ca=off
acl cluster dstdomain -n {api}
ssl_bump splice cluster
ssl_bump bump all

auth_param basic program {squid}/usr/lib/squid/basic_ncsa_auth {folder}/users
auth_param basic children 1
acl members_only dstdomain -n {members}
acl member proxy_auth REQUIRED
acl known dstdomain -n .test
http_access deny members_only !member
http_access allow known
http_access deny all

hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
visible_hostname {name}
cache deny all
cache_mem 0
server_persistent_connections off
logformat brief %rm %>ru %>Hs
access_log stdio:{folder}/access.log brief
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
max_filedescriptors 1024
unlinkd_program {squid}/usr/lib/squid/unlinkd
mime_table {squid}/usr/share/squid/mime.conf
icon_directory {squid}/usr/share/squid/icons
error_directory {squid}/usr/share/squid-langpack/templates
"""
#: Squid gives up root, and could then not read its own files. In a user namespace it is not root.
ALONE = 'mount -t tmpfs tmpfs /dev/shm && exec unshare --map-user=1 --map-group=1 "$@"'


class Proxy:
    def __init__(self, folder):
        self.authority = Authority(folder, "proxy-ca")
        self._log = folder / "access.log"

    def _requests(self):
        return [line.split() for line in self._log.read_text().splitlines()]

    def failures(self):
        """How many requests it has answered with an error of its own."""
        return sum(request[-1].startswith("5") for request in self._requests())

    def urls(self):
        """What it has fetched for its clients. It knows an HTTPS path only by inspection."""
        return [r[1] for r in self._requests() if r[0] != "CONNECT" and r[-1] == "200"]

    def wait_for(self, text):
        """Waits for a URL that holds `text`: a request is logged after it has been answered."""
        wait_for(f"{text} in {self._log}", lambda: any(text in url for url in self.urls()), 30)


@contextmanager
def serve(folder, origins, credentials):
    """`origins` is the CA of the servers behind it. `credentials` is `user:password`."""
    proxy, squid = Proxy(folder), setting("NODEPREP_TOOLS") / "squid"
    names = " ".join((network.API_HOST, *network.REGISTRY_HOSTS, *network.FAR_HOSTS))
    write(folder / "hosts", f"127.0.0.1 {names}\n")
    user, _, password = credentials.partition(":")
    hashed = run("openssl", "passwd", "-apr1", "-stdin", input=password).stdout
    write(folder / "users", f"{user}:{hashed}")
    config = CONFIG.format(
        folder=folder,
        squid=squid,
        port=network.PROXY_PORT,
        name=network.PROXY_HOST,
        ca=proxy.authority.certificate,
        key=proxy.authority.key,
        origins=origins.certificate,
        api=network.API_HOST,
        members=network.FAR_HOSTS[-1],
    )
    command = squid / "usr/sbin/squid", "-N", "-d1", "-f", write(folder / "squid.conf", config)
    with background("unshare", "--mount", "sh", "-c", ALONE, "sh", *command, log=folder / "log"):
        wait_for(f"the proxy (see {folder})", lambda: network.listening(network.PROXY_PORT), 60)
        yield proxy
