"""An HTTPS proxy on loopback that serves a round under a path, as a team's own might."""

import contextlib
import http.client
import http.server
import ssl
import subprocess
import threading

PREFIX = "/ratings"


class _Forwarding(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not self.path.startswith(f"{PREFIX}/"):
            return self.send_error(404)
        if self.server.target is None:
            return self.send_error(502)
        headers = {name: x for name, x in self.headers.items() if name.lower() != "host"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as to:
            to.request(self.command, self.path.removeprefix(PREFIX), body, headers)
            response = to.getresponse()
            self.send_response_only(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(response.read())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def https_proxy(folder):
    """Set its `target` to the round's port."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command = [*command.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Forwarding) as proxy:
        proxy.socket = context.wrap_socket(
            proxy.socket, server_side=True, do_handshake_on_connect=False
        )
        proxy.handle_error = lambda *_: None  # A browser drops connections that it did not need.
        proxy.url, proxy.target = f"https://localhost:{proxy.server_port}{PREFIX}", None
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()
