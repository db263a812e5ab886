"""A front for the registry at GUARDED_PORT: slow like a real link, and strict like ECR."""

import http.client
import re
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import network
from rig.registry import HOSTS

ECR_HOST = "111122223333.dkr.ecr.eu-west-3.amazonaws.com"
ECR = f"{ECR_HOST}:{network.GUARDED_PORT}"
CHUNK = 64 << 10


def resolves_ecr(tree):
    """A change to an image."""
    with open(tree / "etc/hosts", "a") as hosts:
        hosts.write(f"{network.HOST_ADDRESS} {ECR_HOST}\n")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server, login = self.server, self.headers.get("Authorization")
        host, path = self.headers["Host"].partition(":")[0], self.path.partition("?")[0]
        server.seen.append((host, path, login))
        if host == ECR_HOST and not server.accepts(login):
            challenge = f'Basic realm="https://{ECR_HOST}/",service="ecr.amazonaws.com"'
            return self._answer(401, [("WWW-Authenticate", challenge)])
        real = http.client.HTTPSConnection("127.0.0.1", network.MIRROR_PORT, context=server.tls)
        asked = {name: self.headers[name] for name in ("Accept", "Range") if name in self.headers}
        real.request("GET", self.path, headers=asked)
        with real.getresponse() as answer:
            kept = [it for it in answer.getheaders() if re.match("Content-(T|R)|Docker-", it[0])]
            self._answer(answer.status, kept, answer.read())
        real.close()

    do_HEAD = do_GET

    def _answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(body))):
            self.send_header(name, value)
        self.end_headers()
        start = time.monotonic()
        with suppress(OSError):
            for at in range(0, len(body) * (self.command == "GET"), CHUNK):
                time.sleep(max(0, start + at / self.server.rate - time.monotonic()))
                self.wfile.write(body[at : at + CHUNK])
                self.server.sent += len(body[at : at + CHUNK])

    def log_message(self, *_):
        pass


@contextmanager
def serve(registry, accepts=lambda login: False):
    """`accepts` judges the Authorization header of a request for ECR_HOST.

    The server has `seen`, each request's host, path and that header; `sent`, in bytes; and `rate`,
    in bytes a second for each answer.
    """
    pair = registry.authority.issue("front", "/CN=front", [*HOSTS, ECR_HOST])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.certificate, pair.key)
    with ThreadingHTTPServer(("127.0.0.1", network.GUARDED_PORT), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.seen, server.sent, server.rate, server.accepts = [], 0, float("inf"), accepts
        server.tls, server.handle_error = registry.authority.client_context(), lambda *_: None
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
