"""`tubelet` with a device that is slow or faulty, for what a healthy CPU cannot be made to do.

The real engine still runs.
"""

import sys
import time
from contextlib import nullcontext
from pathlib import Path

from tests.service.server_process import ServerProcess

FRAME_SECONDS = 0.05
CAPACITY = 1 / FRAME_SECONDS  # frames a second, at most


def rigged_server(fault, *arguments):
    """fault: "slow", or the path of a file that steers a stand-in for a GPU."""
    return ServerProcess(*arguments, program=(sys.executable, "-m", __name__, str(fault)))


def _slow_down():
    """One frame at a time: a capacity that is known, and that a loaded machine can supply."""
    from tubelet_server.engine import Engine

    build, detect = Engine.__init__, Engine.detect

    def build_with_one_lane(self, *arguments, **keywords):
        build(self, *arguments, **keywords)
        self.lanes = 1

    def detect_slowly(self, frames):
        done = time.monotonic() + FRAME_SECONDS
        found = detect(self, frames)
        time.sleep(max(done - time.monotonic(), 0))
        return found

    Engine.__init__, Engine.detect, Engine.max_batch = build_with_one_lane, detect_slowly, 1


def _use_gpu_runner(state):
    """The file holds the number of frames that the GPU has memory for, or "dead"."""
    from tubelet_server.engine import engine, kernels
    from tubelet_server.engine.cpu import Cpu
    from tubelet_server.engine.gpu.runner import GpuRunner

    class SteeredGpu(Cpu):
        lanes, lane = 1, nullcontext

        def is_alive(self):
            return state.read_text() != "dead"

        def launch(self, kernel, grid, *arguments):
            self._fail_if_dead()
            if kernel is kernels.merge_levels and grid[0] > int(state.read_text()):
                raise RuntimeError("Failed to allocate memory for requested buffer of size 123")
            super().launch(kernel, grid, *arguments)

        def free_memory(self):
            self._fail_if_dead()

        def _fail_if_dead(self):
            if not self.is_alive():
                raise RuntimeError("an illegal memory access was encountered")

    engine.CpuRunner = lambda model, _: GpuRunner(model, SteeredGpu)


if __name__ == "__main__":
    from tubelet_cli.main import main

    fault = sys.argv.pop(1)
    _slow_down() if fault == "slow" else _use_gpu_runner(Path(fault))
    main()
