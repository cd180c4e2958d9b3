import json
import sys

import pytest
from numpy.testing import assert_allclose
from PIL import Image

from tests.programs import REPOSITORY, output_of
from tests.service.wire import panned
from tubelet import Client


@pytest.fixture(params=["python", "node"])
def example(request):
    if request.param == "python":
        return [sys.executable, REPOSITORY / "client/examples/bare_stubs.py"]
    folder = request.getfixturevalue("node_example")
    return ["node", folder / "detect.ts"]


def test_generated_client_gets_the_sdks_results(example, server, tmp_path):
    # Longer than the look-ahead, and larger than the flow-control window.
    paths = [tmp_path / f"{number}.png" for number in range(45)]
    for path, rgb in zip(paths, panned(len(paths)), strict=True):
        Image.fromarray(rgb).save(path)
    paths[7].write_text("not an image")

    lines = output_of(*example, server.address, *paths).splitlines()
    with Client(server.address) as client:
        expected = list(client.stream(path.read_bytes() for path in paths))

    assert sum(len(result.detections) > 0 for result in expected) == len(paths) - 1
    for line, result in zip(map(json.loads, lines), expected, strict=True):
        found, wanted = line["detections"], result.detections
        assert line["frame"] == result.frame
        assert [each["label"] for each in found] == wanted.labels.tolist()
        assert [each["track"] for each in found] == wanted.tracks.tolist()
        # Batch-mates may change the rounding.
        assert_allclose([each["score"] for each in found], wanted.scores, atol=1e-4)
        assert_allclose([x for each in found for x in each["box"]], wanted.boxes.flat, atol=0.01)


def test_node_example_type_checks(node_example):
    output_of(node_example / "node_modules/.bin/tsc", cwd=node_example)
