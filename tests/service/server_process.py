"""A real `tubelet serve` process on free loopback ports."""

import json
import subprocess
import sys
import threading
import time
import urllib.request

import psutil
from prometheus_client.parser import text_string_to_metric_families

TUBELET = (sys.executable, "-m", "tubelet_cli")


class ServerProcess:
    """`with ServerProcess("--model", path) as server:`. A later `start` reuses its gRPC port."""

    def __init__(self, *arguments, env=None, program=TUBELET):
        self.address = "127.0.0.1:0"
        self.metrics_address = None
        self.process = None
        self.lines = []  # all that it has written to stderr
        self._command = [*program, "serve", *map(str, arguments)]
        self._env = env

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Return once it is serving."""
        self.kill()
        ports = ["--listen", self.address, "--metrics-listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            self._command + ports, stderr=subprocess.PIPE, text=True, env=self._env
        )
        for line in self.process.stderr:
            self.lines.append(line)
            if '"event": "serving"' in line:
                serving = json.loads(line)
                self.address, self.metrics_address = serving["address"], serving["metrics_address"]
                break
        else:
            raise RuntimeError(f"the server did not start:\n{''.join(self.lines)}")
        self._reader = threading.Thread(target=self._keep_log, daemon=True)
        self._reader.start()
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def wait(self):
        """Return its exit status, once its whole log has been read."""
        status = self.process.wait(120)
        self._reader.join()
        return status

    def logged(self, event):
        records = (json.loads(line) for line in self.lines if line.startswith("{"))
        return [record for record in records if record["event"] == event]

    def http_get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.metrics_address}{path}", timeout=60) as response:
            return response.read().decode()

    def samples(self, name, **labels):
        return [
            sample
            for family in text_string_to_metric_families(self.http_get("/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def metric(self, name, **labels):
        """Return the sum of the series that have these labels."""
        return sum(sample.value for sample in self.samples(name, **labels))

    def memory(self):
        """Resident bytes."""
        return psutil.Process(self.process.pid).memory_info().rss

    def cpu_seconds(self):
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def _keep_log(self):
        with self.process.stderr as stream:
            for line in stream:
                self.lines.append(line)


def eventually(condition, timeout=60):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value
