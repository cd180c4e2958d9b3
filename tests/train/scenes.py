"""Drawn frames of discs and blocks, and a model so small that it learns them in seconds."""

import json
import subprocess
import sys

import numpy as np
import torch
from PIL import Image, ImageDraw

from tubelet_export.data.dataset import DataPaths
from tubelet_export.train.recipe import read_recipe
from tubelet_export.train.run import train

CLASSES = ("disc", "block")
SMALL = {
    "architecture": "zf",
    "head_width": 256,
    "min_size": 96,
    "max_size": 128,
    "anchor_sizes": [28, 42],
    "aspect_ratios": [1],
    "anchors_per_image": 32,
    "regions_per_image": 24,
    "training_proposals": 48,
    "batch_size": 2,
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "validations": 1,
    "device": "cpu",
}


def scene(random):
    """Return a picture of 192 x 144, and an object in each half as (class number, box)."""
    noise = random.integers(60, 160, (9, 12, 3), np.uint8)
    picture = Image.fromarray(noise).resize((192, 144))
    pen, objects = ImageDraw.Draw(picture), []
    for start in (0, 96):
        kind, (width, height) = int(random.integers(2)), random.integers(42, 72, 2).tolist()
        left, top = start + int(random.integers(96 - width)), int(random.integers(144 - height))
        corners = [left, top, left + width - 1, top + height - 1]
        (pen.ellipse, pen.rectangle)[kind](corners, ("#e03020", "#2040f0")[kind])
        objects.append((kind + 1, [left, top, width, height]))
    return picture, objects


def write_scenes(folder, count, seed):
    """Write a COCO data set, and return its folder."""
    random, images, boxes = np.random.default_rng(seed), [], []
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        picture, objects = scene(random)
        name = f"scene{seed}-{number}.png"
        picture.save(folder / "images" / name)
        images.append({"id": number, "file_name": name, "width": 192, "height": 144})
        boxes += [{"image_id": number, "category_id": kind, "bbox": box} for kind, box in objects]
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    document = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(document))
    return folder


def train_small(data, out, proposals=(), **settings):
    return train(DataPaths(data, None, proposals), out, read_recipe(None, SMALL | settings))


def small_flags(**settings):
    return [f"--set={name}={json.dumps(value)}" for name, value in (SMALL | settings).items()]


def command(*arguments):
    return [sys.executable, "-m", "tubelet_cli", *map(str, arguments)]


def tubelet(*arguments, status=0):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def saved_weights(path):
    return torch.load(path, weights_only=True)["weights"]


def differing(first, second):
    """The names of the tensors that are not the same, bit for bit."""
    assert first.keys() == second.keys()
    return [name for name in first if not torch.equal(first[name], second[name])]
