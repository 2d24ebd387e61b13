"""Runs one node of a replica: the arguments are the engine's, and INFERSTACK_* gives the node's place.

Workers hold a connection to the leader. When any node's engine ends or hangs, every node ends, and
whatever supervises them starts the group again whole. One file and the standard library, because it
runs in images that we do not build.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import http.client
import http.server
import importlib.metadata
import ipaddress
import json
import os
import re
import select
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TICK_SECONDS = 0.25
SILENT_PEER_SECONDS = 60
EDGE_NOTICE_SECONDS = 3
RAY_OBJECT_STORE_BYTES = 512 * 2**20  # vLLM hardly uses it, and it shares /dev/shm with NCCL
CARD_TOLERANCE = 0.9  # ECC alone can take 6%
READING_SAMPLE_SECONDS, READING_BYTES = 30, 32 * 2**20
AFTER_READING_SECONDS = 900
NETWORK_FILE_SYSTEMS = "cifs|smb3|ceph|fuse|gpfs|wekafs|beegfs"
COMPILE_CACHES = {
    "VLLM_CACHE_ROOT": "vllm",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
}
SIOCGIFADDR = 0x8915
OWNER_HEADER = "X-Inferstack-Owner"
"""On a check: whose rank is meant. Another stack's rank, on a port that ours has lost, then fails it."""


class Lost(Exception):
    """The group cannot go on."""


class Stopped(Exception):
    """This node was told to stop, and has nothing left to wait for."""


def setting(name: str, default: str | None = None) -> str:
    value = os.environ.get("INFERSTACK_" + name, default)
    if value is None:
        raise Lost(f"INFERSTACK_{name} is not set")
    return value


def say(message: str) -> None:
    print(f"inferstack: {message}", flush=True)


def is_meant(owners: str | None) -> bool:
    """The mark is read each time, because a stack can be taken over while it runs."""
    try:
        with open(setting("OWNER_FILE", "")) as mark:
            ours = json.load(mark)
        return not owners or any(ours[key] and ours[key] in owners for key in ("id", "former"))
    except OSError:
        return True


def family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def with_port(address: str, port: str) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def interface_of(address: str) -> str | None:
    ip = ipaddress.ip_address(address)
    if ip.is_loopback:
        return socket.if_indextoname(1)
    if ip.version == 6:
        with open("/proc/net/if_inet6") as table:
            return next((row.split()[-1] for row in table if row.startswith(ip.packed.hex())), None)
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                if fcntl.ioctl(probe, SIOCGIFADDR, struct.pack("256s", name.encode()))[20:24] == ip.packed:
                    return name
    return None


def cards() -> list[tuple[str, float, float]]:
    """The name, GiB and compute capability of each GPU that will say. AMD's files show the whole machine."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total,compute_cap", "--format=csv,noheader,nounits"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run(query, capture_output=True, text=True, timeout=60).stdout
        rows = re.findall(r"^(.+), (\d+), ([\d.]+)$", said, re.MULTILINE)
        return [(name, int(mib) / 2**10, float(capability)) for name, mib, capability in rows]
    sizes = [
        int(path.read_text()) for path in Path("/sys/class/drm").glob("card*/device/mem_info_vram_total")
    ]
    return [("an AMD card", max(sizes) / 2**30, 0)] if sizes else []


def check_card() -> None:
    gib, capability, planned = setting("CARD").split(" ", 2)
    for name, has_gib, has_capability in cards():
        if has_gib < CARD_TOLERANCE * float(gib) or has_capability < float(capability):
            raise Lost(
                f"this node has {name} with {has_gib:.0f} GiB, and the plan is for {planned} with {gib} GiB. "
                "Correct the target's gpu, or choose the right nodes with its nodeSelector"
            )


def bytes_read(session: int) -> int:
    """By the engine's processes. Weights that are mapped into memory show as page faults."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            fields = (process / "stat").read_text().rpartition(")")[2].split()
            if int(fields[3]) == session:
                counts = re.findall(
                    r"^(?:rchar|read_bytes): (\d+)", (process / "io").read_text(), re.MULTILINE
                )
                total += 4096 * int(fields[9]) + sum(map(int, counts))
    return total


def loading_flags(command: list[str], mounts: str = "/proc/mounts") -> list[str]:
    """Mapped weights are read in small pieces, which is slow over a network. vLLM itself knows only NFS."""
    chosen = any(re.match("--(load.format|safetensors.load)", word) for word in command)
    if chosen or not setting("NETWORK_LOAD", ""):
        return []
    rows = (line.split() for line in Path(mounts).read_text().splitlines())
    above = {
        point: kind for _, point, kind, *_ in rows if f"{command[2]}/".startswith(point.rstrip("/") + "/")
    }
    size = sum(file.stat().st_size for file in Path(command[2]).glob("*.safetensors"))
    # What is read ahead must stay in memory until it is used.
    fits = size < 0.75 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    remote = re.match(NETWORK_FILE_SYSTEMS, above[max(above, key=len)])
    return ["--safetensors-load-strategy", setting("NETWORK_LOAD")] if remote and fits else []


class Compiled:
    """Keeps what vLLM compiled for this node's part of the model, as one archive that is never edited."""

    def __init__(self, command: list[str], rank: int) -> None:
        self.folder = Path(setting("COMPILED"))
        self.cache = Path(os.environ["XDG_CACHE_HOME"])
        packages = sorted(f"{it.metadata['Name']} {it.version}" for it in importlib.metadata.distributions())
        settings = sorted(
            it for it in os.environ.items() if re.match(r"(VLLM_(?!HOST_IP)|TORCH|TRITON)", it[0])
        )
        config = Path(command[2], "config.json")
        made_from = [
            command,
            settings,
            packages,
            cards(),
            config.exists() and config.read_text(errors="replace"),
        ]
        self.rank, self.key = rank, hashlib.sha256(json.dumps(made_from).encode()).hexdigest()[:24]
        self.archive = self.folder / f"{rank}-{self.key}.tar"
        self.restored = False
        for name, part in COMPILE_CACHES.items():
            os.environ.setdefault(name, str(self.cache / part))

    def restore(self) -> None:
        if self.archive.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            self.restored = True
            if subprocess.run(["tar", "-xf", self.archive, "-C", self.cache]).returncode:
                raise Lost("what an earlier pod compiled is damaged, and is dropped")
            say("using what an earlier pod compiled")

    def keep(self) -> None:
        parts = [part for part in COMPILE_CACHES.values() if (self.cache / part).is_dir()]
        if self.restored or not parts:
            return
        draft = self.folder / f"{self.rank}-{socket.gethostname()}.new"
        with contextlib.suppress(OSError):  # a full volume only makes the next start slower
            if subprocess.run(["tar", "-cf", draft, "-C", self.cache, *parts]).returncode > 1:
                draft.unlink()
            draft.replace(self.archive)
            # The one before stays, for going back.
            for old in sorted(self.folder.glob(f"{self.rank}-*.tar"), key=os.path.getmtime)[:-2]:
                old.unlink()
            for left in self.folder.glob("*.new"):
                if time.time() - left.stat().st_mtime > 3600:
                    left.unlink()

    def drop(self) -> None:
        """After a start that failed, as it may be the cause."""
        if self.restored:
            with contextlib.suppress(OSError):
                self.archive.unlink()


class Peer:
    """JSON lines to another node. Empty lines are heartbeats."""

    def __init__(self, connection: socket.socket, name: str) -> None:
        self.connection, self.name = connection, name
        self.said: dict[str, Any] = {}
        self.unread = b""
        self.heard = time.monotonic()
        connection.settimeout(SILENT_PEER_SECONDS)

    def send(self, **message: Any) -> None:
        with contextlib.suppress(OSError):  # `poll` notices
            self.connection.sendall((json.dumps(message) if message else "").encode() + b"\n")

    def poll(self) -> None:
        self.send()
        try:
            while select.select([self.connection], [], [], 0)[0]:
                received = self.connection.recv(4096)
                if not received or len(self.unread) > 4096:
                    raise Lost(f"lost {self.name}")
                *lines, self.unread = (self.unread + received).split(b"\n")
                for line in filter(None, lines):
                    self.said.update(json.loads(line))
                self.heard = time.monotonic()
        except (OSError, ValueError, TypeError):
            raise Lost(f"lost {self.name}") from None
        if time.monotonic() - self.heard > SILENT_PEER_SECONDS:
            raise Lost(f"{self.name} has been silent for {SILENT_PEER_SECONDS} s")


def probes_of(model: str, given: str | None) -> list[dict[str, Any]]:
    """The requests that prove a replica. The first is for the model itself."""
    body = {"model": model, "prompt": "One, two,", "max_tokens": 2, "temperature": 0}
    usual = {"path": "/v1/completions", "body": body, "proof": ["usage", "completion_tokens"]}
    return list(json.loads(given)) if given else [usual]


def proves(reply: str, place: list[Any]) -> bool:
    try:
        found = json.loads(reply)
        for step in place:
            found = found[step]
    except (ValueError, LookupError, TypeError):
        return False
    return bool(found)


class Vllm:
    """The leader's API, from the same machine."""

    health_path = "/health"

    def __init__(self, bind: str) -> None:
        self.host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bind, bind)
        self.model = setting("SERVED_NAME")
        self.probes = probes_of(self.model, setting("PROBES", ""))
        self.hang_seconds = float(setting("HANG_SECONDS", "300"))
        self.tokens_seen = 0.0

    def call(self, path: str, body: object = None, timeout: float = 10) -> tuple[int, str]:
        """The status is 0 where there was no answer."""
        connection = http.client.HTTPConnection(self.host, int(setting("API_PORT")), timeout=timeout)
        headers = {"Content-Type": "application/json"}
        if os.environ.get("VLLM_API_KEY"):
            headers["Authorization"] = "Bearer " + os.environ["VLLM_API_KEY"]
        try:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            return 0, str(error)
        finally:
            connection.close()

    def generate(self, timeout: float) -> tuple[int, str]:
        return self.call(self.probes[0]["path"], self.probes[0]["body"], timeout)

    def fault(self, timeout: float) -> str | None:
        """Why the model, or one of its adapters, does not do its work."""
        for probe in self.probes:
            status, said = self.call(probe["path"], probe["body"], timeout)
            if status != 200 or not proves(said, probe["proof"]):
                return f"{probe['body']['model']} at {probe['path']}: HTTP {status} {said[:300]}"
        return None

    def metric(self, pattern: str) -> float | None:
        values = re.findall(rf"^vllm:(?:{pattern})\b.* (\S+)$", self.call("/metrics")[1], re.MULTILINE)
        return sum(map(float, values)) if values else None

    def progressed(self) -> bool:
        before, self.tokens_seen = self.tokens_seen, self.metric("(?:prompt|generation)_tokens_total") or 0
        return self.tokens_seen > before

    def check(self) -> None:
        """A hung group still answers its health check, so ask for a token whenever none has come."""
        if not self.progressed():
            status, said = self.generate(self.hang_seconds)
            if not self.progressed() and (status == 0 or status >= 500):
                raise Lost(f"the engine gave no token within {self.hang_seconds:.0f} s: {said[:300]}")

    def idle(self) -> bool:
        return self.metric("num_requests_running|num_requests_waiting") == 0


class Ollama(Vllm):
    """It has no metrics, and a probe would queue behind real requests and evict their cache."""

    health_path = "/api/version"

    def loading_path(self) -> str:
        return "/api/embed" if self.probes[0]["path"] == "/v1/embeddings" else "/api/generate"

    def loaded(self) -> bool:
        status, said = self.call("/api/ps", timeout=self.hang_seconds)
        if status != 200:
            raise Lost(f"the engine does not answer: {said[:300]}")
        return bool(json.loads(said)["models"])

    def check(self) -> None:
        if not self.loaded():  # a caller can ask it to unload
            self.call(self.loading_path(), {"model": self.model}, self.hang_seconds)

    def idle(self) -> bool:
        # It unloads a model only once its last request has ended.
        self.call(self.loading_path(), {"model": self.model, "keep_alive": 0})
        return not self.loaded()


class Node:
    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.address = setting("ADDRESS")
        self.bind = setting("BIND", "::" if ":" in self.address else "0.0.0.0")
        self.nodes = int(setting("NODES", "1"))
        self.leads = setting("RANK", "0") == "0"
        self.ray = setting("LAUNCHER") == "ray"
        self.budget = float(setting("STARTUP_SECONDS"))
        self.longest = float(setting("LONGEST_START_SECONDS", "0"))
        self.deadline = time.monotonic() + (self.longest or self.budget)
        self.sampled, self.read = time.monotonic(), 0
        self.answering = self.ready = self.stopping = False
        self.fault: Lost | None = None
        self.peers: list[Peer] = []
        self.compiled: Compiled | None = None
        self.engine: subprocess.Popen[bytes] | None = None
        self.started: list[subprocess.Popen[bytes]] = []

    def run(self) -> None:
        if setting("CARD", ""):
            check_card()
        self.command += loading_flags(self.command)
        self.serve_health()
        os.environ["VLLM_HOST_IP"] = self.address
        interface = interface_of(self.address)
        if interface:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "=" + interface)
        if self.leads:
            self.lead()
        else:
            self.follow()

    def lead(self) -> None:
        if Vllm(self.bind).call("/", timeout=2)[0]:
            raise Lost(f"another program answers on port {setting('API_PORT')}")
        workers = self.gather() if self.nodes > 1 else {}
        self.peers = list(workers.values())
        if workers:
            say("the group has formed")
        if self.longest:  # a worker's node and image may have taken any time
            self.deadline = time.monotonic() + self.budget
        self.restore_compiled(0)
        if self.ray:
            self.start_ray("--head", "--port", setting("RENDEZVOUS_PORT"), "--include-dashboard=false")
            # Ray's workers have it from `ray start`. Some vLLM versions would copy ours to every node.
            os.environ.pop("NCCL_SOCKET_IFNAME", None)
            os.environ["RAY_ADDRESS"] = with_port(self.address, setting("RENDEZVOUS_PORT"))
        for rank, worker in workers.items():
            worker.send(rank=rank, leader=self.address)
        self.use_private_store()
        self.wait(lambda: all("started" in peer.said for peer in self.peers), "the workers to start")
        if setting("ENGINE", "vllm") == "ollama":
            os.environ["OLLAMA_HOST"] = with_port(self.bind, setting("API_PORT"))
            api: Vllm = Ollama(self.bind)
            self.engine = self.start(self.command)
        else:
            api = Vllm(self.bind)
            listen = ["--host", self.bind, "--port", setting("API_PORT")]
            self.engine = self.start([*self.command, *self.native_flags(0, self.address), *listen])
        self.in_background(lambda: self.watch(api))
        self.wait(lambda: self.answering, "the engine to load")
        try:
            self.wait(lambda: self.ready, "the first token")
        except Lost as error:
            raise Lost(f"the engine answers {api.health_path} but cannot generate: {error}") from None
        say("ready")
        for worker in self.peers:
            worker.send(serving=True)
        self.keep_compiled()
        self.wait(lambda: self.stopping)
        drained = self.in_background(lambda: self.drain(api))
        until = time.monotonic() + float(setting("DRAIN_SECONDS"))
        self.wait(lambda: not drained.is_alive() or time.monotonic() > until)

    def gather(self) -> dict[int, Peer]:
        """The workers by rank, once all are here. Until then they may come and go."""
        say(f"waiting for {self.nodes - 1} worker(s)")
        place = (self.address, int(setting("GROUP_PORT")))
        callers: list[Peer] = []
        workers: dict[int, Peer] = {}

        def complete() -> bool:
            while select.select([listener], [], [], 0)[0]:
                connection, source = listener.accept()
                callers.append(Peer(connection, f"the worker at {source[0]}"))
            for caller in list(callers):
                try:
                    caller.poll()
                except Lost:
                    callers.remove(caller)
                    caller.connection.close()
            members = [caller for caller in callers if caller.said.get("group") == setting("GROUP", "")]
            numbered = {caller.said.get("wants"): caller for caller in members}
            rankless = [caller for caller in members if caller.said.get("wants") == "auto"]
            workers.clear()
            for rank in range(1, self.nodes):
                if str(rank) in numbered or rankless:
                    workers[rank] = numbered.get(str(rank)) or rankless.pop(0)
            return len(workers) == self.nodes - 1

        with socket.create_server(place, family=family(self.address)) as listener:
            self.wait(complete, "the workers to join")
        for stranger in set(callers) - set(workers.values()):
            stranger.connection.close()
        return workers

    def follow(self) -> None:
        say(f"waiting for the leader at {setting('LEADER')}")
        leader = self.join()
        rank, address = leader.said["rank"], leader.said["leader"]
        say(f"joined as rank {rank}")
        self.restore_compiled(rank)
        if self.ray:
            self.start_ray("--address", with_port(address, setting("RENDEZVOUS_PORT")))
        else:
            self.use_private_store()
            self.engine = self.start([*self.command, *self.native_flags(rank, address), "--headless"])
        leader.send(started=True)
        self.ready = True
        self.wait(lambda: self.stopping or "serving" in leader.said)
        if not self.stopping:
            self.keep_compiled()
        self.wait(lambda: self.stopping)
        leader.send(stop=True)
        until = time.monotonic() + float(setting("DRAIN_SECONDS")) + EDGE_NOTICE_SECONDS
        self.wait(lambda: time.monotonic() > until)

    def join(self) -> Peer:
        while True:
            try:
                connection = socket.create_connection((setting("LEADER"), int(setting("GROUP_PORT"))), 5)
            except OSError:
                self.tick("the leader")
                continue
            self.peers = [Peer(connection, "the leader")]
            self.peers[0].send(group=setting("GROUP", ""), wants=setting("RANK"))
            with contextlib.suppress(Lost):  # a leader that restarts before the group forms costs nothing
                self.wait(lambda: "rank" in self.peers[0].said, "the leader")
                return self.peers[0]
            self.peers.pop().connection.close()

    def restore_compiled(self, rank: int) -> None:
        if setting("COMPILED", ""):
            self.compiled = Compiled(self.command, rank)
            restoring = self.in_background(self.compiled.restore)  # the peers must go on hearing from us
            self.wait(lambda: not restoring.is_alive(), "what an earlier pod compiled")

    def keep_compiled(self) -> None:
        if self.compiled:
            self.in_background(self.compiled.keep)
            self.compiled = None

    def native_flags(self, rank: int, leader: str) -> list[str]:
        if self.ray or self.nodes == 1:
            return []
        place = ["--nnodes", str(self.nodes), "--node-rank", str(rank)]
        return [*place, "--master-addr", leader, "--master-port", setting("RENDEZVOUS_PORT")]

    def use_private_store(self) -> None:
        """torch's rendezvous store listens on every interface. Like torchrun, we can provide it instead."""
        script = setting("STORE_SCRIPT", "")
        python = os.path.join(os.path.dirname(self.command[0]), "python")
        if not script or self.ray or self.nodes == 1 or not os.path.exists(python):
            return
        os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", TORCHELASTIC_RESTART_COUNT="0")
        if self.leads:
            self.start([python, "-I", script, self.address, setting("RENDEZVOUS_PORT")])

    def start_ray(self, *role: str) -> None:
        # Port 0 is any free one, so that several groups can share a machine.
        ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        sizes = [f"--num-gpus={setting('RAY_GPUS')}", f"--object-store-memory={RAY_OBJECT_STORE_BYTES}"]
        own = [f"--node-ip-address={self.address}", "--disable-usage-stats", "--num-cpus=1"]
        starter = self.start(["ray", "start", *role, *own, *ports, *sizes])
        self.wait(lambda: starter.poll() is not None, "Ray to start")
        if starter.returncode:
            raise Lost(f"ray start exited with status {starter.returncode}")

    def start(self, command: list[str]) -> subprocess.Popen[bytes]:
        try:
            self.started.append(subprocess.Popen(command, start_new_session=True))
        except OSError as error:
            raise Lost(f"cannot run {command[0]}: {error.strerror}") from None
        return self.started[-1]

    def watch(self, api: Vllm) -> None:
        while api.call(api.health_path)[0] != 200:
            time.sleep(TICK_SECONDS)
        self.answering = True
        fault = api.fault(float(setting("STARTUP_SECONDS")))
        if fault:
            time.sleep(2)  # the engine's own error is still on its way to the log
            raise Lost(fault)
        self.ready = True
        while not self.stopping:
            api.check()
            time.sleep(min(30, api.hang_seconds / 4))

    def drain(self, api: Vllm) -> None:
        say("draining")
        time.sleep(EDGE_NOTICE_SECONDS)
        while not api.idle():
            time.sleep(TICK_SECONDS)

    def in_background(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Lost as fault:
                self.fault = fault

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def wait(self, done: Callable[[], bool], starting: str | None = None) -> None:
        while not done():
            self.tick(starting)

    def tick(self, starting: str | None) -> None:
        """Raise if anything has gone wrong. `starting` names what the start-up is waiting for."""
        time.sleep(TICK_SECONDS)
        if starting and self.stopping:
            raise Stopped
        if self.longest and not self.answering:
            self.allow_for_reading()
        if starting and time.monotonic() > self.deadline:
            raise Lost(f"gave up after waiting {setting('STARTUP_SECONDS')} s for {starting}")
        if self.engine and self.engine.poll() is not None:
            raise Lost(f"the engine exited with status {self.engine.returncode}")
        for peer in self.peers:
            peer.poll()
            self.stopping |= "stop" in peer.said
        if self.fault:
            raise self.fault

    def allow_for_reading(self) -> None:
        """Replicas share a volume's speed, so a start goes on for as long as some node reads."""
        now, reading = time.monotonic(), sum(peer.said.pop("reading", 0) for peer in self.peers)
        loading = not any("serving" in peer.said for peer in self.peers)
        if self.engine and loading and now - self.sampled > min(READING_SAMPLE_SECONDS, self.budget / 4):
            before, self.read, self.sampled = self.read, bytes_read(self.engine.pid), now
            if self.read - before > READING_BYTES:
                reading = True
                for peer in () if self.leads else self.peers:
                    peer.send(reading=True)
        if reading:
            self.deadline = max(self.deadline, now + min(self.budget, AFTER_READING_SECONDS))

    def serve_health(self) -> None:
        node = self

        class Health(http.server.BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                ready = node.ready and not node.stopping and is_meant(self.headers[OWNER_HEADER])
                generated = node.leads or any("serving" in peer.said for peer in node.peers)
                healthy = {"/live": True, "/ready": ready, "/serving": ready and generated}.get(self.path)
                self.send_response(404 if healthy is None else 200 if healthy else 503)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        class Server(socketserver.ThreadingTCPServer):
            address_family = family(node.bind)
            allow_reuse_address = daemon_threads = True
            request_queue_size = 128

            def handle_error(self, *_: Any) -> None:
                pass  # health checkers hang up without reading

        self.in_background(Server((self.bind, int(setting("HEALTH_PORT"))), Health).serve_forever)

    def end(self, patience_seconds: float) -> None:
        self.ready = False
        for peer in self.peers:
            peer.connection.close()
        if self.engine:
            self.engine.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.engine.wait(patience_seconds)
        for process in self.started:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def main() -> int:
    node = Node(sys.argv[1:])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(node, "stopping", True))
    try:
        node.run()
    except Stopped:
        pass
    except (Lost, OSError) as error:
        if not node.stopping:
            if node.compiled:
                node.compiled.drop()
            say(f"failed: {error}")
            return 1
    finally:
        node.end(10 if node.stopping else 1)
    return 0


if __name__ == "__main__":
    sys.exit(main())
