"""A batch's way through the model, the same on every device."""

from collections.abc import Iterator, Sequence

import numpy as np

from tubelet_server.boxes import Candidates
from tubelet_server.engine import ops
from tubelet_server.engine.cpu import Cpu
from tubelet_server.engine.cut import cut
from tubelet_server.engine.device import Device, Network
from tubelet_server.engine.folding import FoldedHead, Folding
from tubelet_server.engine.inputs import EngineInput, Geometry, measure
from tubelet_server.engine.kernels import Array
from tubelet_server.model_file import ModelFile


class CutPlan:
    """resize -> trunk -> Propose -> RoiPool -> head, with our kernels for the custom ops."""

    def __init__(self, model: ModelFile, device: Device, folding: Folding | None = None) -> None:
        parts = cut(model.graph)
        self._folded = folding and FoldedHead(folding, parts, device)
        self._device = device
        self._preprocessing = model.info.preprocessing
        self._propose, self._pooling = parts.propose, parts.pooling
        self._trunk, self._head = device.load(parts.trunk), device.load(parts.head)
        self._stages = device.repeated(self._run_stages)

    def __call__(self, frames: Sequence[EngineInput], min_score: float) -> list[Candidates]:
        device = self._device
        geometry = measure(frames, self._preprocessing)
        pixels = ops.preprocess(device, [frame.pixels for frame in frames], self._preprocessing)
        given = [geometry.sizes] if self._propose else [geometry.sizes, geometry.proposals]
        passes = self._stages(pixels, *map(device.xp.asarray, given))
        found = [_above(device, scores, boxes, min_score) for scores, boxes in passes]
        return _by_frame(np.concatenate(found), geometry)

    def _run_stages(
        self, pixels: Array, sizes: Array, proposals: Array = None
    ) -> list[list[Array]]:
        levels = len(self._pooling.strides)
        outputs = self._trunk({"pixels": pixels, "sizes": sizes})
        if self._propose:
            proposals = ops.propose(self._device, *outputs[levels:], **self._propose)
        return list(self._predict(outputs[:levels], proposals, sizes))

    def _predict(self, maps: list[Array], proposals: Array, sizes: Array) -> Iterator[list[Array]]:
        """Yield scores and boxes for even shares of (B, P, 4), less the padding at the end."""
        shares, most = [proposals], self._device.regions_per_pass
        if most is not None:
            count = int(np.flatnonzero(proposals.any(axis=(0, 2))).max(initial=0)) + 1
            real = np.ascontiguousarray(proposals[:, :count])
            if self._folded and (predictions := self._folded(maps[0], real, sizes)):
                yield predictions
                return
            shares = list(map(np.ascontiguousarray, np.array_split(real, -(-count // most), 1)))
        for regions in shares:
            pooled = ops.roi_pool(self._device, regions, maps, self._pooling)
            yield self._head({"pooled": pooled, "proposals": regions, "sizes": sizes})


class WholePlan:
    """The uncut file, with its custom ops run from their definitions: slow, and the reference."""

    def __init__(self, model: ModelFile, network: Network | None = None) -> None:
        self._cpu = Cpu()
        self._preprocessing = model.info.preprocessing
        self._network = network or self._cpu.load(model.graph)

    def __call__(self, frames: Sequence[EngineInput], min_score: float) -> list[Candidates]:
        geometry = measure(frames, self._preprocessing)
        pixels = ops.preprocess(self._cpu, [frame.pixels for frame in frames], self._preprocessing)
        inputs = {"pixels": pixels, "sizes": geometry.sizes}
        if geometry.proposals is not None:
            inputs["proposals"] = geometry.proposals
        scores, boxes, *_ = self._network(inputs)
        return _by_frame(_above(self._cpu, scores, boxes, min_score), geometry)


def _above(device: Device, scores: Array, boxes: Array, min_score: float) -> Array:
    """Return a row of box, score, class and frame for each score above `min_score`, on the host.

    There is no cap, so a crowd loses nothing.
    """
    xp = device.xp
    chosen = frames, _, classes = xp.nonzero(scores > np.float32(min_score))
    columns = (boxes[chosen], scores[chosen], classes.astype("f4"), frames.astype("f4"))
    return device.to_host(xp.column_stack(columns))


def _by_frame(rows: Array, geometry: Geometry) -> list[Candidates]:
    owned = (rows[rows[:, 6] == frame] for frame in range(len(geometry.scales)))
    return [
        Candidates(own[:, :4] * scale, own[:, 4].copy(), own[:, 5].astype(np.int32))
        for own, scale in zip(owned, geometry.scales, strict=True)
    ]
