"""An IMDSv2 mock on loopback. It prints its port, and notes each request in /imds.log."""

from http.server import BaseHTTPRequestHandler, HTTPServer

TOKEN = "a-session-token"
ITEMS = {
    "/latest/meta-data/instance-id": "i-0aaaaaaaaaaaaaaaa",
    "/latest/meta-data/placement/region": "ap-south-1",
}


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        has_ttl = "X-aws-ec2-metadata-token-ttl-seconds" in self.headers
        self.answer(TOKEN if has_ttl and self.path == "/latest/api/token" else None)

    def do_GET(self):
        has_token = self.headers["X-aws-ec2-metadata-token"] == TOKEN
        self.answer(ITEMS.get(self.path) if has_token else None)

    def answer(self, body):
        self.send_response(200 if body else 401)
        self.end_headers()
        self.wfile.write((body or "").encode())

    def log_request(self, *_):
        with open("/imds.log", "a") as log:
            print(self.requestline, file=log)


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
