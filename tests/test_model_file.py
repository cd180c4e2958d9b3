from dataclasses import replace

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tubelet.errors import ModelError
from tubelet_server.model_file import STARTER_MODEL, Preprocessing, read_model, write_model


def test_any_class_name_survives_the_round_trip(tmp_path):
    info = replace(read_model(STARTER_MODEL).info, classes=('a "b", c', "猫", "x\ny"))
    write_model(onnx.ModelProto(), info, tmp_path / "m.onnx")
    assert read_model(tmp_path / "m.onnx").info == info


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read .*No such file"),
        (b"", "is empty"),
        (b"not a model at all", "corrupt, or not an ONNX file"),
        (STARTER_MODEL.read_bytes()[:100_000], "corrupt"),
        (onnx.ModelProto(ir_version=10).SerializeToString(), "no Tubelet metadata"),
    ],
    ids=["missing", "empty", "text", "cut short", "foreign"],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, cause):
    path = tmp_path / "bad.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=cause) as raised:
        read_model(path)
    assert "bad.onnx" in str(raised.value)


@pytest.mark.parametrize(
    ("version", "cause"), [("99", "model format 99.*Upgrade"), ("1", "corrupt metadata")]
)
def test_a_newer_format_is_refused_by_name_before_it_is_parsed(tmp_path, version, cause):
    graph = onnx.ModelProto()
    onnx.helper.set_model_props(graph, {"tubelet.format_version": version, "tubelet.info": "[]"})
    onnx.save(graph, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=cause):
        read_model(tmp_path / "m.onnx")


@given(st.integers(1, 20_000), st.integers(1, 20_000))
def test_the_padded_size_is_bounded_and_just_holds_the_frame(height, width):
    settings = Preprocessing(576, 1024)
    resized, padded = settings.resized(height, width), settings.padded(height, width)
    assert min(padded) <= 576 and max(padded) <= 1024
    assert all(
        p % 32 == 0 and 0 <= p - r < 32 < p + 1 for p, r in zip(padded, resized, strict=True)
    )
