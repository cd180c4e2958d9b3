"""The custom ops as ONNX functions of standard ops, so that stock onnxruntime runs the file.

Each function is written for the one node that uses it, with that node's attributes as constants.
"""

import math

import onnx
import onnx.parser

from tubelet_server.model_file import NO_SCORE, OP_DOMAIN, Pooling

OPSET = 20  # onnxruntime's CPU has neither MaxRoiPool nor RoiAlign at 22

_HEADER = f'<domain: "{OP_DOMAIN}", opset_import: ["" : {OPSET}]>'
_CONSTANTS = """
    i0 = Constant<value_ints = [0]>()
    i1 = Constant<value_ints = [1]>()
    i2 = Constant<value_ints = [2]>()
    i4 = Constant<value_ints = [4]>()
    zero = Constant<value_float = 0.0>()
"""


def propose(nms_iou: float, count: int) -> onnx.FunctionProto:
    """Boxes (B, L, K, 4) and scores (B, L, K) to proposals (B, count, 4), padded with zeros.

    NMS runs within each of the L levels, by folding them into the batch.
    """
    return onnx.parser.parse_function(f"""{_HEADER}
    Propose <nms_iou, count> (boxes, scores) => (proposals) {{
        {_CONSTANTS}
        no_score = Constant<value_float = {NO_SCORE}>()
        iou = Constant<value_float = {float(nms_iou)}>()
        wanted = Constant<value_ints = [{count}]>()
        any = Constant<value_ints = [-1]>()
        frames = Shape<end = 1>(scores)
        per_level = Shape<start = 2>(scores)
        boxes_shape = Concat<axis = 0>(any, per_level, i4)
        scores_shape = Concat<axis = 0>(any, i1, per_level)
        level_boxes = Reshape(boxes, boxes_shape)
        level_scores = Reshape(scores, scores_shape)
        winners = NonMaxSuppression(level_boxes, level_scores, wanted, iou, no_score)
        winning_scores = GatherND(level_scores, winners)
        blank_shape = Shape(level_scores)
        blank = Expand(no_score, blank_shape)
        kept = ScatterND(blank, winners, winning_scores)
        flat_shape = Concat<axis = 0>(frames, any)
        flat_kept = Reshape(kept, flat_shape)
        best, index = TopK(flat_kept, wanted)
        flat_boxes_shape = Concat<axis = 0>(frames, any, i4)
        flat_boxes = Reshape(boxes, flat_boxes_shape)
        column = Unsqueeze(index, i2)
        chosen = GatherND<batch_dims = 1>(flat_boxes, column)
        real = Greater(best, no_score)
        real_column = Unsqueeze(real, i2)
        proposals = Where(real_column, chosen, zero)
    }}""")


def roi_pool(settings: Pooling) -> onnx.FunctionProto:
    """Regions (B, P, 4) and maps (B, H, W, C) to pooled features (B, P, size, size, C)."""
    levels = range(len(settings.strides))
    pool = _max_pool if settings.mode == "max" else _align
    each_level = "".join(
        f"""
        level{n} = Constant<value_float = {float(n)}>()
        here{n} = Equal(levels, level{n})
        boxes{n} = Compress<axis = 0>(boxes, here{n})
        owners{n} = Compress<axis = 0>(owners, here{n})
        places{n} = Compress<axis = 0>(places, here{n})
        planes{n} = Transpose<perm = [0, 3, 1, 2]>(map{n})
        {pool(n, settings)}"""
        for n in levels
    )

    def listed(name: str) -> str:
        return ", ".join(f"{name}{n}" for n in levels)

    return onnx.parser.parse_function(f"""{_HEADER}
    RoiPool <mode, size, strides, sampling_ratio, canonical_size, canonical_level>
    (regions, {listed("map")}) => (pooled) {{
        {_CONSTANTS}
        rows_shape = Constant<value_ints = [-1, 4]>()
        window_shape = Constant<value_ints = [{settings.size}, {settings.size}]>()
        channels = Shape<start = 3>(map0)
        boxes = Reshape(regions, rows_shape)
        start = Constant<value_int = 0>()
        step = Constant<value_int = 1>()
        total_list = Shape<end = 1>(boxes)
        total = Squeeze(total_list)
        places = Range(start, total, step)
        per_frame = Shape<start = 1, end = 2>(regions)
        owners = Div(places, per_frame)
        {_levels(settings)}
        {each_level}
        grouped = Concat<axis = 0>({listed("pooled")})
        grouped_places = Concat<axis = 0>({listed("places")})
        order = ScatterElements(places, grouped_places, places)
        ordered = Gather(grouped, order)
        leading = Shape<end = 2>(regions)
        pooled_shape = Concat<axis = 0>(leading, window_shape, channels)
        pooled = Reshape(ordered, pooled_shape)
    }}""")


def _levels(settings: Pooling) -> str:
    """boxes (R, 4) to levels (R,): the index of each region's map, as a float."""
    finest = math.log2(settings.strides[0])
    return f"""
        low, high = Split<axis = 1, num_outputs = 2>(boxes)
        sides = Sub(high, low)
        area = ReduceProd<keepdims = 0>(sides, i1)
        side = Sqrt(area)
        canonical_size = Constant<value_float = {float(settings.canonical_size)}>()
        relative = Div(side, canonical_size)
        nats = Log(relative)
        log_of_two = Constant<value_float = {math.log(2)}>()
        octaves = Div(nats, log_of_two)
        shift = Constant<value_float = {settings.canonical_level - finest + 1e-6}>()
        exact_level = Add(octaves, shift)
        whole_level = Floor(exact_level)
        last_level = Constant<value_float = {len(settings.strides) - 1.0}>()
        levels = Clip(whole_level, zero, last_level)"""


def _align(n: int, settings: Pooling) -> str:
    return f"""
        aligned{n} = RoiAlign<
            coordinate_transformation_mode = "output_half_pixel",
            output_height = {settings.size}, output_width = {settings.size},
            sampling_ratio = {settings.sampling_ratio}, spatial_scale = {1 / settings.strides[n]}
        >(planes{n}, boxes{n}, owners{n})
        pooled{n} = Transpose<perm = [0, 2, 3, 1]>(aligned{n})"""


def _max_pool(n: int, settings: Pooling) -> str:
    """MaxRoiPool rounds, and splits in floating point, so each window is a region of its own."""
    size = settings.size
    windows = ", ".join(f"{x}, {y}" for y in range(size) for x in range(size))
    return f"""
        one{n} = Constant<value_float = 1.0>()
        stride{n} = Constant<value_float = {float(settings.strides[n])}>()
        size{n} = Constant<value_float = {float(size)}>()
        window{n} = Constant<value = float[{size * size}, 2] {{{windows}}}>()
        cells{n} = Div(boxes{n}, stride{n})
        spread{n} = Unsqueeze(cells{n}, i1)
        low{n}, high{n} = Split<axis = 2, num_outputs = 2>(spread{n})
        start{n} = Floor(low{n})
        end{n} = Ceil(high{n})
        span{n} = Sub(end{n}, start{n})
        extent{n} = Max(span{n}, one{n})
        before{n} = Mul(window{n}, extent{n})
        through{n} = Add(before{n}, extent{n})
        from{n} = Div(before{n}, size{n})
        to{n} = Div(through{n}, size{n})
        from_cell{n} = Floor(from{n})
        to_cell{n} = Ceil(to{n})
        first{n} = Add(start{n}, from_cell{n})
        after{n} = Add(start{n}, to_cell{n})
        last{n} = Sub(after{n}, one{n})
        owner_floats{n} = Cast<to = 1>(owners{n})
        owner_axes{n} = Constant<value_ints = [1, 2]>()
        owner_column{n} = Unsqueeze(owner_floats{n}, owner_axes{n})
        repeats{n} = Constant<value_ints = [1, {size * size}, 1]>()
        window_owners{n} = Tile(owner_column{n}, repeats{n})
        windows{n} = Concat<axis = 2>(window_owners{n}, first{n}, last{n})
        windows_shape{n} = Constant<value_ints = [-1, 5]>()
        rois{n} = Reshape(windows{n}, windows_shape{n})
        maxima{n} = MaxRoiPool<pooled_shape = [1, 1]>(planes{n}, rois{n})
        any{n} = Constant<value_ints = [-1]>()
        maxima_shape{n} = Concat<axis = 0>(any{n}, window_shape, channels)
        pooled{n} = Reshape(maxima{n}, maxima_shape{n})"""
