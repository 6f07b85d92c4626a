"""A real S3 server on loopback, and a proxy before it that counts, delays and breaks requests."""

import hashlib
import hmac
import http.client
import json
import os
import random
import shutil
import socket
import ssl
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

LOOPBACK = "127.0.0.1"
KEY = "LOCKSTEPTESTKEY"
SECRET = "a/secret+that0nly0this0test0knows"
# Anybody may read the second bucket.
PRIVATE, PUBLIC = "private", "public"


def find_weed(build: Path) -> str | None:
    """SeaweedFS, where scripts/test installs it or else on PATH."""
    return shutil.which("weed", path=f"{build}/seaweedfs/bin:{os.environ['PATH']}")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def clean_environment(home: Path) -> dict[str, str]:
    """This process's, without whatever could name another server, a proxy or the user's keys."""
    theirs = ("AWS_", "GS_", "GOOGLE_", "CLOUDSDK_", "STORAGE_", "LOCKSTEP_", "XDG_", "WEED_")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(theirs) and not name.upper().endswith(("_PROXY", "_CA_BUNDLE"))
    }
    return kept | {"HOME": str(home)}


def signed_headers(method: str, path: str, host: str) -> dict[str, str]:
    """Signature version 4, for the rig's own uploads."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
    lines = [f"{name}:{value}" for name, value in headers.items()]
    request = "\n".join([method, path, "", *lines, "", ";".join(headers), "UNSIGNED-PAYLOAD"])
    scope = f"{now[:8]}/us-east-1/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{SECRET}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    fields = f"Credential={KEY}/{scope}, SignedHeaders={';'.join(headers)}, Signature={key.hex()}"
    return headers | {"Authorization": f"AWS4-HMAC-SHA256 {fields}"}


@dataclass
class Store:
    port: int

    def send(self, method: str, name: str, body: bytes = b"") -> None:
        path = "/" + quote(name)
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=60)) as connection:
            connection.request(
                method, path, body, signed_headers(method, path, f"{LOOPBACK}:{self.port}")
            )
            response = connection.getresponse()
            if response.status >= 300:
                raise OSError(f"{method} {name}: {response.status} {response.read()!r}")

    def upload(self, folder: Path, prefix: str) -> None:
        def put(file: Path) -> None:
            name, body = f"{prefix}/{file.relative_to(folder)}", file.read_bytes()
            # A busy server may answer 500, which asks for another try.
            for _ in range(10):
                with suppress(OSError):
                    return self.send("PUT", name, body)
                time.sleep(0.5)
            self.send("PUT", name, body)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, (file for file in folder.rglob("*") if file.is_file())))


@contextmanager
def seaweedfs(weed: str, folder: Path) -> Iterator[Store]:
    """Runs a server with the two buckets. It listens only on loopback, and reports to nobody."""
    folder.mkdir()
    owner = {"accessKey": KEY, "secretKey": SECRET}
    identities = [
        {"name": "owner", "credentials": [owner], "actions": ["Admin", "Read", "List", "Write"]},
        {"name": "anonymous", "actions": [f"Read:{PUBLIC}", f"List:{PUBLIC}"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", "-dir=.", "-s3.config=s3.json", "-master.telemetry=false"]
    command += [f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-s3.port.iceberg=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=64"]
    command += ["-volume.minFreeSpace=0", "-volume.preStopSeconds=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    log = folder / "log"
    environment = clean_environment(folder)
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        ) as server,
    ):
        try:
            store = Store(ports["s3.port"])
            deadline = time.monotonic() + 120
            for name in (PRIVATE, PUBLIC, f"{PRIVATE}/ready"):
                while not can_put(store, name):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise OSError(f"SeaweedFS did not start:\n{log.read_text()[-4000:]}")
                    time.sleep(0.1)
            yield store
        finally:
            server.kill()
            server.wait()
            # It makes these whatever it is told, and a killed server leaves them.
            for port in ports.values():
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink(missing_ok=True)


def can_put(store: Store, name: str) -> bool:
    try:
        store.send("PUT", name, b"x" if "/" in name else b"")
    except OSError:
        return False
    return True


@dataclass
class Request:
    """A rule may change the path and the headers before they are passed on."""

    path: str
    headers: dict[str, str]
    sent_bytes: int = 0

    @property
    def is_listing(self) -> bool:
        return "list-type=2" in self.path


@dataclass
class Answer:
    """What the proxy says in place of the server."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


# A connection that is reset, a body that breaks off, or no answer at all.
Fault = Answer | Literal["reset", "short", "stall"]
Rule = Callable[[Request], Fault | None]


def one_in_ten(seed: int) -> Rule:
    dice = random.Random(seed)
    faults: list[Fault] = ["reset", "short", Answer(429), Answer(500), Answer(503)]
    return lambda _: dice.choice(faults) if dice.random() < 0.1 else None


class Proxy(ThreadingHTTPServer):
    """It passes the header Host on, so a signature still holds."""

    request_queue_size = 256

    def __init__(self, store: Store, certificate: Path | None = None) -> None:
        super().__init__((LOOPBACK, 0), Handler)
        self.store = store
        self.rule: Rule = lambda _: None
        self.delay = 0.0
        self.requests: list[Request] = []
        self.connections: list[object] = []
        self.faults: list[Fault] = []
        self.closed = threading.Event()
        self.url = f"{'https' if certificate else 'http'}://{LOOPBACK}:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self) -> None:
        self.closed.set()
        self.shutdown()
        super().server_close()

    def take_bytes(self) -> int:
        """The bytes of objects that were sent since the last call."""
        requests, self.requests = self.requests, []
        return sum(request.sent_bytes for request in requests if not request.is_listing)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self.server.connections.append(self.client_address)
        self.upstream = http.client.HTTPConnection(LOOPBACK, self.server.store.port, timeout=60)
        try:
            super().handle()
        except OSError:
            pass  # A client may hang up at any time.
        finally:
            self.upstream.close()

    def do_GET(self) -> None:
        request = Request(self.path, {name.lower(): text for name, text in self.headers.items()})
        self.server.requests.append(request)
        fault = self.server.rule(request)
        if fault:
            self.server.faults.append(fault)
        time.sleep(self.server.delay)
        self.close_connection = isinstance(fault, str)
        if fault == "stall":
            self.server.closed.wait()
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        else:
            answer = fault if isinstance(fault, Answer) else self.ask_server(request)
            body = answer.body[: len(answer.body) // 2] if fault == "short" else answer.body
            headers = answer.headers | {"Content-Length": str(len(answer.body))}
            lines = [f"HTTP/1.1 {answer.status} -", *(f"{a}: {b}" for a, b in headers.items())]
            request.sent_bytes = len(body)
            self.wfile.write("\r\n".join([*lines, "", ""]).encode() + body)

    def ask_server(self, request: Request) -> Answer:
        self.upstream.request("GET", request.path, headers=request.headers)
        response = self.upstream.getresponse()
        own = ("content-length", "transfer-encoding", "connection")
        headers = {name: text for name, text in response.getheaders() if name.lower() not in own}
        return Answer(response.status, headers, response.read())

    def log_message(self, format: str, *args: Any) -> None:
        pass
