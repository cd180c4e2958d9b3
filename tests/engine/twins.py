"""Slow and obvious versions of the custom ops, and random cases to compare on."""

import math

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper
from torchvision.ops import nms

from tubelet_export.graph.functions import OPSET
from tubelet_server.model_file import NO_SCORE, OP_DOMAIN


def random_boxes(rng, shape, side):
    corners = rng.uniform(0, side, (*shape, 2))
    extents = side * rng.random((*shape, 2)) ** 3 + 0.01  # many below one cell, a few huge
    return np.concatenate([corners, np.minimum(corners + extents, side)], -1).astype(np.float32)


def ranked_boxes(rng, frames, levels, count, tied=False):
    boxes = random_boxes(rng, (frames, levels, count), 100)
    boxes[..., 2:] += 20
    scores = rng.normal(size=(frames, levels, count)).astype(np.float32)
    scores = -np.sort(-(scores.round() if tied else scores))
    scores[rng.random(scores.shape) < 0.2] = NO_SCORE
    return boxes, scores


def plain_propose(boxes, scores, nms_iou, count):
    proposals = np.zeros((len(boxes), count, 4), np.float32)
    for frame, slot in enumerate(proposals):
        winners = []
        for level_boxes, level_scores in zip(boxes[frame], scores[frame], strict=True):
            usable = level_scores > NO_SCORE / 2
            level_boxes, level_scores = level_boxes[usable], level_scores[usable]
            for index in nms(torch.tensor(level_boxes), torch.tensor(level_scores), nms_iou):
                winners.append((level_scores[index], level_boxes[index]))
        for rank, (_, box) in enumerate(sorted(winners, key=lambda pair: -pair[0])[:count]):
            slot[rank] = box
    return proposals


def plain_max_pool(feature, box, stride, size):
    """Fast R-CNN's rule for one (H, W, C) map and one region."""
    x1, y1 = (math.floor(edge / stride) for edge in box[:2])
    x2, y2 = (math.ceil(edge / stride) for edge in box[2:])
    height, width = max(y2 - y1, 1), max(x2 - x1, 1)
    pooled = np.zeros((size, size, feature.shape[2]), np.float32)
    for i in range(size):
        for j in range(size):
            window = feature[
                y1 + math.floor(i * height / size) : y1 + math.ceil((i + 1) * height / size),
                x1 + math.floor(j * width / size) : x1 + math.ceil((j + 1) * width / size),
            ]
            if window.size:
                pooled[i, j] = window.max(axis=(0, 1))
    return pooled


def run_function(function, *arrays):
    """Run one of the model file's ONNX functions on stock onnxruntime."""

    def floats(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)

    node = helper.make_node(function.name, function.input, function.output, domain=OP_DOMAIN)
    graph = helper.make_graph(
        [node], "op", list(map(floats, function.input)), list(map(floats, function.output))
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(OP_DOMAIN, 1)]
    model = helper.make_model(graph, functions=[function], opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, dict(zip(function.input, arrays, strict=True)))[0]
