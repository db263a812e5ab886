"""A threaded HTTP/1.1 server on loopback that hands each request to one function."""

import contextlib
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .errors import Drop
from .wire import Request


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        # Tests kill clients in mid-call on purpose.
        with contextlib.suppress(ConnectionError, ssl.SSLError, Drop):
            super().handle()
        self.server.connections.discard(self.connection)

    def read_exactly(self, size):
        data = self.rfile.read(size)
        if len(data) < size:
            raise Drop
        return data

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.read_exactly(int(self.headers.get("Content-Length", 0)))
        body = b""
        while line := self.rfile.readline():
            if not (size := int(line.partition(b";")[0], 16)):
                while self.rfile.readline().strip():
                    pass
                return body
            body += self.read_exactly(size + 2)[:size]
        raise Drop

    def serve(self):
        response = self.server.answer(
            Request(self.command, self.path, self.headers, self.read_body())
        )
        self.send_response(response.status)
        for name, value in ({"Content-Length": len(response.body)} | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, answer, port, tls=None):
        super().__init__(("127.0.0.1", port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.answer, self.connections = answer, set()
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.shutdown()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
