"""A load generator: how many cameras at a frame rate does a server keep under a latency?"""

from tubelet.bench.clip import Clip
from tubelet.bench.search import most_cameras
from tubelet.bench.trial import Trial, Workload, run_trial

__all__ = ["Clip", "Trial", "Workload", "most_cameras", "run_trial"]
