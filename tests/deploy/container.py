"""Runs a Compose service as a plain process, with no Docker engine.

Two things change, in its files, command and environment alike: the container's folders move under
a temporary one, and its network addresses become free ports on loopback.
"""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.programs import free_port
from tests.service.server_process import eventually

_FOLDER = re.compile(r"(?<![\w./:-])/(opt|var|etc|tmp|models|prometheus)\b")


def moved(text, root, image_root=None):
    """Move absolute paths under `root`, and those in /opt under `image_root` if there is one."""
    return _FOLDER.sub(lambda path: f"{(path[1] == 'opt' and image_root) or root}{path[0]}", text)


class Container:
    def __init__(self, service, root, peers=None, image_root=None):
        """peers: the loopback address that stands in for each of the others that it names."""
        self.service, self.root = service, root
        self._peers, self._image_root = peers or {}, image_root
        self._ports = {}
        self.path("/tmp").mkdir(parents=True)
        self.path("/tmp").chmod(0o1777)
        for mount in service.get("volumes", []):
            self._mount(mount)

    def address(self, port):
        """Where it listens, in place of 0.0.0.0:`port`."""
        return f"127.0.0.1:{self._ports.setdefault(int(port), free_port())}"

    def path(self, path):
        return Path(moved(path, self.root, self._image_root))

    def localized(self, text):
        text = re.sub(r"0\.0\.0\.0:(\d+)", lambda match: self.address(match[1]), text)
        for name, address in self._peers.items():
            text = text.replace(name, address)
        return moved(text, self.root, self._image_root)

    def environment(self, inherited=None):
        own = self.service.get("environment", {})
        variables = (inherited or {}) | {k: v for k, v in own.items() if v is not None}
        return {name: self.localized(value) for name, value in variables.items()}

    @contextmanager
    def running(self, command, port, **options):
        """Yield the process, once it listens."""
        name, *arguments = map(self.localized, command)
        log = self.root / "log"
        with log.open("w") as stream:
            process = subprocess.Popen([name, *arguments], stdout=stream, stderr=stream, **options)
        try:
            eventually(lambda: process.poll() is not None or self._listens(port), timeout=500)
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.terminate()
            process.wait()
            print(log.read_text())  # shown if the test fails

    def _listens(self, port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._ports[port])) == 0

    def _mount(self, mount):
        target = self.path(mount["target"])
        target.parent.mkdir(parents=True, exist_ok=True)
        if mount["type"] == "volume":  # a new volume starts as a copy of the image's folder
            if self._image_root:
                shutil.copytree(moved(mount["target"], self._image_root), target)
        elif (source := Path(mount["source"])).is_dir():
            shutil.copytree(source, target)
        else:
            secret = source.parent.name == "secrets"
            target.write_text(source.read_text() if secret else self.localized(source.read_text()))
            shutil.copymode(source, target)
