"""A server that stands in front of a healthy one, and answers badly."""

import http.client
import ssl
import time
from contextlib import suppress
from urllib.parse import urlsplit

from fake_aws.server import Handler, Server

FOR_EVER = float("inf")


class Faults(Handler):
    """Each fault is given the answer that the healthy server has made."""

    def serve(self):
        healthy = http.client.HTTPConnection(urlsplit(self.server.healthy).netloc)
        healthy.request(self.command, self.path, self.read_body(), dict(self.headers))
        answer = healthy.getresponse()
        body = answer.read()
        healthy.close()
        self.close_connection = True
        self.server.requests += 1
        is_faulty = self.server.requests <= self.server.times
        with suppress(OSError):
            getattr(self, self.server.fault if is_faulty else "whole")(answer.status, body)

    do_GET = do_POST = do_PUT = serve

    def head(self, status, length, **headers):
        self.send_response(status)
        headers |= {"Connection": "close"} | ({} if length is None else {"Content-Length": length})
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def whole(self, status, body):
        self.head(status, len(body))
        self.wfile.write(body)

    def slow(self, status, body):
        self.head(status, len(body))
        for half in (body[: len(body) // 2], body[len(body) // 2 :]):
            time.sleep(0.3)
            self.wfile.write(half)

    def drips(self, status, _):
        """Never silent for long, so only a limit on the whole request ends it."""
        self.head(status, 1 << 13)
        while True:
            self.wfile.write(b" ")
            time.sleep(0.5)

    def hangs(self, *_):
        self.rfile.read()

    def truncates(self, status, body):
        self.head(status, len(body))
        self.wfile.write(body[: len(body) // 2])

    def answers_500(self, *_):
        self.whole(500, b"")

    def redirects(self, *_):
        """To itself, under a path that it has not been asked for."""
        self.server.was_followed |= self.path == "/elsewhere"
        self.head(307, 0, Location="/elsewhere")

    def never_stops(self, status, _):
        """At about 2 MB a second, with no length."""
        self.head(status, None)
        sent = 0
        while True:
            sent += self.wfile.write(b"x" * (1 << 18))
            self.server.most_sent = max(self.server.most_sent, sent)
            time.sleep(0.125)


class Faulty(Server):
    """Its first `times` answers have the `fault`. With a key `pair`, it speaks TLS."""

    def __init__(self, healthy, fault, times, pair=None):
        self.healthy, self.fault, self.times, self._tls = healthy, fault, times, None
        self.requests, self.most_sent, self.was_followed = 0, 0, False
        super().__init__(None, 0)
        self.RequestHandlerClass = Faults
        if pair:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(pair.certificate, pair.key)
            self.url = self.url.replace("http:", "https:")

    def __exit__(self, *_):
        self.stop()

    def finish_request(self, request, address):
        if not self._tls:
            return super().finish_request(request, address)
        with suppress(OSError), self._tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)
