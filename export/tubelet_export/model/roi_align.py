"""RoIAlign as one weighted sum of rows, for all frames and pyramid levels at once.

It equals torchvision's (not "aligned"), but reads whole rows of channels, which is several times
quicker on a CPU. It never splits regions by level, which would make the host wait for a GPU.
"""

from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from tubelet_server.model_file import Pooling


def roi_align(
    features: list[Tensor], boxes: Tensor, owners: Tensor, levels: Tensor, settings: Pooling
) -> Tensor:
    """Pool boxes (R, 4), each from its frame and level (R,), into (R, C, size, size)."""
    size, channels = settings.size, features[0].shape[1]
    maps = [feature.permute(0, 2, 3, 1).reshape(-1, channels) for feature in features]
    cells = (torch.cat(maps) if len(maps) > 1 else maps[0]).to(boxes.dtype)

    def for_each_box(by_level: list[int]) -> Tensor:
        return torch.stack([(levels == at) * value for at, value in enumerate(by_level)]).sum(0)

    height = for_each_box([feature.shape[2] for feature in features])
    width = for_each_box([feature.shape[3] for feature in features])
    first = for_each_box([0, *accumulate(map(len, maps[:-1]))]) + owners * height * width
    left, top, right, bottom = (boxes / for_each_box(list(settings.strides))[:, None]).unbind(1)
    rows, row_weights = _taps(top, bottom, height, settings)
    columns, column_weights = _taps(left, right, width, settings)

    rows = rows * width[:, None, None] + first[:, None, None]
    index = rows[:, :, None, :, None] + columns[:, None, :, None, :]  # (R, size, size, taps, taps)
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    bag = rows.shape[2] ** 2
    pooled = functional.embedding_bag(
        index.reshape(-1, bag), cells, mode="sum", per_sample_weights=weights.reshape(-1, bag)
    )
    return pooled.reshape(len(boxes), size, size, channels).permute(0, 3, 1, 2)


def _taps(low: Tensor, high: Tensor, length: Tensor, settings: Pooling) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each window reads and their weights: (R, size, 2 * ratio)."""
    size, ratio = settings.size, settings.sampling_ratio
    steps = torch.arange(size * ratio, dtype=low.dtype, device=low.device) + 0.5
    position = low[:, None] + steps * ((high - low).clamp(min=1) / (size * ratio))[:, None]
    last = length[:, None] - 1
    inside = (position >= -1) & (position <= last + 1)
    position = torch.minimum(position.nan_to_num().clamp(min=0), last)
    before = position.long()
    share = position - before
    cells = torch.stack([before, torch.minimum(before + 1, last)], dim=2)
    weights = torch.stack([1 - share, share], dim=2) * (inside / ratio)[..., None]
    shape = (len(low), size, 2 * ratio)
    return cells.reshape(shape), weights.reshape(shape)
