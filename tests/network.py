"""Seeing where processes connect and listen."""

import socketserver
import threading
import urllib.request
from contextlib import contextmanager, suppress

import psutil

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@contextmanager
def recording_proxy():
    """Records the first line of each request, and forwards nothing. Its `environment` sends all but loopback to it."""

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            server.requests.append(self.rfile.readline().decode().strip())
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests, url = [], f"http://127.0.0.1:{server.server_address[1]}"
        server.environment = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url)
        server.environment |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with suppress(OSError):  # proves that it records
            urllib.request.urlopen(f"{url}/probe")
        assert server.requests.pop() == "GET /probe HTTP/1.1"
        yield server
        server.shutdown()


def addresses_in_use(processes):
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            for connection in process.net_connections("inet"):
                found |= {(end.ip, process.name()) for end in (connection.laddr, connection.raddr) if end}
    return found
