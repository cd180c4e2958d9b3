"""A real RTSP camera on loopback: mediamtx, with a clip that ffmpeg plays in a loop."""

import json
import subprocess
from urllib.parse import quote

from tests.programs import free_port, program

SECRET = "Sup3rSecret"
PASSWORD = f"{SECRET}#{SECRET}@1"  # with marks that people leave unescaped


class RtspCamera:
    def __init__(self, clip, folder):
        self._host = f"127.0.0.1:{free_port()}"
        self.url = f"rtsp://admin:{PASSWORD}@{self._host}/door"
        self.escaped_url = self.url.replace(PASSWORD, quote(PASSWORD))
        self._clip = clip
        self._config = folder / "mediamtx.yml"
        self._processes = []
        others = ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")
        rights = [{"action": "publish"}, {"action": "read"}]
        settings = {
            **dict.fromkeys(others, False),
            "rtspAddress": self._host,
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": "admin", "pass": PASSWORD, "permissions": rights}],
            "paths": {"door": {}},
        }
        self._config.write_text(json.dumps(settings))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Return once it can be watched."""
        play = [program("ffmpeg"), "-nostdin", "-v", "error", "-re", "-stream_loop", "-1"]
        play += ["-i", self._clip, "-c", "copy", "-rtsp_transport", "tcp", "-f", "rtsp"]
        play.append(self.escaped_url)
        server = subprocess.Popen(
            [program("mediamtx"), self._config], stdout=subprocess.PIPE, text=True
        )
        self._processes = [server]
        assert any(self._host in line for line in server.stdout)
        self._processes.append(subprocess.Popen(play, stderr=subprocess.DEVNULL))
        assert any("is publishing" in line for line in server.stdout)
        return self

    def kill(self):
        for process in self._processes:
            with process:
                process.kill()
