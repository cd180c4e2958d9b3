"""For torchrun: trains, and saves this process's own weights and the frames that it was given."""

import json
import os
import sys
from pathlib import Path

import torch

from tests.train.scenes import train_small
from tubelet_export.train.learner import Learner

data, out = map(Path, sys.argv[1:3])
step, seen = Learner.step, []


def watched(learner, batch, number):
    seen.append(int(batch.images.sum()))
    return step(learner, batch, number)


Learner.step = watched
outcome = train_small(data, out, **json.loads(sys.argv[3]))
torch.save((outcome.detector.state_dict(), seen), out / f"process-{os.environ['RANK']}.pt")
