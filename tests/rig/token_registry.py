"""A front for the registry that takes only tokens, and issues them for a password."""

import base64
import http.client
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import network
from rig.registry import HOSTS

TOKEN = "Bearer issued"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        given, server = self.headers.get_all("Authorization", []), self.server
        server.seen.append((self.path, given))
        if self.path.startswith("/token"):
            if given == [server.login]:
                return self._answer(200, [], b'{"token": "issued"}')
            return self._answer(401)
        if given != [TOKEN]:
            challenge = f'Bearer realm="{server.url}/token",service="registry"'
            return self._answer(401, [("WWW-Authenticate", challenge)])
        real = http.client.HTTPSConnection("127.0.0.1", network.MIRROR_PORT, context=server.tls)
        real.request("GET", self.path, headers={"Accept": self.headers.get("Accept", "*/*")})
        with real.getresponse() as answer:
            kept = [
                (name, answer.getheader(name)) for name in ("Content-Type", "Docker-Content-Digest")
            ]
            self._answer(answer.status, [pair for pair in kept if pair[1]], answer.read())
        real.close()

    do_HEAD = do_GET

    def _answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(body))):
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve(registry, credentials):
    """The server has a `url`, and `seen`: each request's path and Authorization headers."""
    pair = registry.authority.issue("tokens", "/CN=tokens", HOSTS)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.certificate, pair.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url, server.seen = f"https://mirror.rig.test:{server.server_port}", []
        server.login = "Basic " + base64.b64encode(credentials.encode()).decode()
        server.tls = registry.authority.client_context()
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
