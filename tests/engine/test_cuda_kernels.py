import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.engine.every_kernel import run_every_kernel
from tests.engine.stand_in_gpu import StandInGpu

pytest.importorskip("numba_cuda", reason="needs numba-cuda, from tubelet[cuda]")


def test_the_gpu_launcher_gives_the_cpus_results_in_the_simulator():
    subprocess.run(
        [sys.executable, "-m", "tests.engine.every_kernel"],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        cwd=Path(__file__).parents[2],
        check=True,
    )


def test_every_kernel_compiles_for_a_real_chip_with_its_real_types(monkeypatch):
    from numba import cuda
    from numba.cuda import dispatcher
    from numba.cuda.typing.typeof import typeof

    from tubelet_server.engine.gpu.launch import thread_of

    chip = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: chip)
    device = StandInGpu()
    run_every_kernel(device)
    assert len(device.launched) == 9
    for kernel, call in device.launched.items():
        ptx, _ = cuda.compile_ptx(thread_of(kernel), tuple(map(typeof, call)), cc=(9, 0))
        assert ".target sm_90" in ptx
        # Most GPUs are dozens of times slower at double precision.
        assert not re.search(r"\b(mul|fma|add|sub)\.\S*f64", ptx), kernel.__name__
