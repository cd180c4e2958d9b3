from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from tubelet.errors import DeviceError, InputError, ModelError
from tubelet.media import read_image
from tubelet_server.boxes import Candidates
from tubelet_server.engine import Engine, EngineInput
from tubelet_server.engine.agreement import Tolerance, agreement
from tubelet_server.engine.gpu.runner import gpu_is_expected
from tubelet_server.engine.inputs import MAX_PROPOSALS, check_input
from tubelet_server.engine.plan import WholePlan
from tubelet_server.engine.self_check import PHOTOS
from tubelet_server.model_file import STARTER_MODEL, read_model

ROUNDING = Tolerance(iou=0.999, score=1e-4)


@pytest.fixture(scope="module")
def engine(model):
    return Engine(model, "cpu")


def assert_same(expected, found):
    agreed = agreement(expected, found, ROUNDING)
    assert agreed.paired == agreed.boxes > 0
    assert [len(each.scores) for each in expected] == [len(each.scores) for each in found]


def test_the_cut_model_equals_the_whole_file_on_stock_onnxruntime(engine, model, frames):
    assert_same(WholePlan(model)(frames, 0.05), engine.detect(frames))


def test_batch_mates_and_other_lanes_do_not_change_a_result(engine, frames):
    with ThreadPoolExecutor(3) as lanes:
        alone = [found for (found,) in lanes.map(engine.detect, [[frame] for frame in frames])]
    assert_same(alone, engine.detect(frames))


@pytest.mark.parametrize(
    ("photo", "label"), [("astronaut", "person"), ("camera", "person"), ("chelsea", "cat")]
)
def test_the_starter_finds_what_is_in_a_photo(photo, label):
    engine = Engine(read_model(STARTER_MODEL), "cpu")
    (found,) = engine.detect([EngineInput(read_image(PHOTOS / f"{photo}.jpg"))])
    assert engine.model.info.classes[found.classes[found.scores.argmax()]] == label
    assert found.scores.max() > 0.9


def test_the_starter_is_a_small_valid_file_for_stock_onnxruntime():
    assert STARTER_MODEL.stat().st_size < 20e6
    onnx.checker.check_model(STARTER_MODEL, full_check=True)
    session = onnxruntime.InferenceSession(STARTER_MODEL, providers=["CPUExecutionProvider"])
    inputs = {"pixels": np.zeros((2, 3, 64, 96), "f4"), "sizes": np.full((2, 2), 64, "f4")}
    shapes = [output.shape for output in session.run(None, inputs)]
    assert shapes == [(2, 1000, 15), (2, 1000, 15, 4), (2, 1000, 4)]


@pytest.mark.parametrize("shape", [(1, 1), (1, 10_000), (10_000, 1), (3, 2)])
def test_a_frame_of_any_shape_gives_boxes_inside_it(engine, shape):
    (found,) = engine.detect([EngineInput(np.full((*shape, 3), 128, np.uint8))])
    assert found.boxes.shape == (len(found.scores), 4)
    assert ((found.boxes >= 0) & (found.boxes <= np.tile(shape[::-1], 2) * 1.0001)).all()


def test_frames_of_different_padded_sizes_cannot_share_a_batch(engine, frames):
    with pytest.raises(ValueError, match="one padded size"):
        engine.detect([frames[0], EngineInput(frames[0].pixels[:100])])


@pytest.mark.parametrize(
    ("fast_rcnn", "proposals", "cause"),
    [
        (False, np.ones((1, 4)), "makes its own"),
        (True, None, "send proposals"),
        (True, np.array([[0, 0, np.nan, 1]]), "finite"),
        (True, np.array([[5, 0, 1, 1]]), "x1 <= x2"),
        (True, np.ones((MAX_PROPOSALS + 1, 4)), "limit"),
    ],
)
def test_unsuitable_proposals_are_named(model, frames, fast_rcnn, proposals, cause):
    info = replace(model.info, needs_proposals=fast_rcnn)
    with pytest.raises(InputError, match=cause):
        check_input(EngineInput(frames[0].pixels, proposals), info)


def test_a_damaged_graph_is_reported_as_corrupt(tiny_model):
    damaged = read_model(tiny_model)
    del damaged.graph.graph.initializer[3]
    with pytest.raises(ModelError, match="tiny is corrupt"):
        Engine(damaged, "cpu")


@pytest.mark.skipif(gpu_is_expected(), reason="this machine has a GPU")
def test_without_a_gpu_cuda_fails_loudly_and_auto_takes_the_cpu(model):
    with pytest.raises(DeviceError, match=r"CUDA cannot be used.*--device cpu"):
        Engine(model, "cuda")
    assert Engine(model).device == "cpu"


def test_agreement_pairs_each_box_once_and_minds_class_place_and_score():
    def found(*rows):
        table = np.array(rows, np.float32)
        return [Candidates(table[:, :4], table[:, 4], table[:, 5].astype(np.int32))]

    box = (0, 0, 100, 100, 0.9, 0)
    assert agreement(found(box), found(box, box)) == (2, 3)
    for other in (0, 0, 100, 90, 0.9, 0), (0, 0, 100, 100, 0.8, 0), (0, 0, 100, 100, 0.9, 1):
        assert agreement(found(box), found(other)) == (0, 2)
    assert agreement(found((*box[:4], 0.31, 0)), found((*box[:4], 0.295, 0))) == (1, 1)
