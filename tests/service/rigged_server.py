"""`tubelet` with a device that is slow or dies, for what a healthy CPU cannot be made to do.

The real engine still runs. It gets one frame at a time, which gives a capacity that is known, and
that a loaded test machine can supply.
"""

import itertools
import sys
import time

from tests.service.server_process import ServerProcess

FRAME_SECONDS = 0.05
CAPACITY = 1 / FRAME_SECONDS  # frames a second, at most
FRAMES_BEFORE_DEATH = 5


def rigged_server(fault, *arguments):
    return ServerProcess(*arguments, program=(sys.executable, "-m", __name__, fault))


def _rig(fault):
    from tubelet.errors import DeviceError
    from tubelet_server.engine import Engine

    build, detect, calls = Engine.__init__, Engine.detect, itertools.count()

    def build_with_one_lane(self, *arguments, **keywords):
        build(self, *arguments, **keywords)
        self.lanes = 1

    def detect_with_fault(self, frames):
        if fault == "dying" and next(calls) >= FRAMES_BEFORE_DEATH:
            raise DeviceError("the GPU has failed: an illegal memory access was encountered")
        done = time.monotonic() + FRAME_SECONDS
        found = detect(self, frames)
        time.sleep(max(done - time.monotonic(), 0))
        return found

    Engine.__init__, Engine.detect, Engine.max_batch = build_with_one_lane, detect_with_fault, 1


if __name__ == "__main__":
    from tubelet_cli.main import main

    _rig(sys.argv.pop(1))
    main()
