import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from tests.evaluate.scenes import BOX, found
from tubelet.formats import open_writer

NAME = '<script>"cat"\x1b[2J</script>'
# trackeval installs OpenCV's desktop build, which a headless machine cannot load.
HEADLESS = """
import sys
sys.modules.update(torch=None, cv2=None, numba=None)
import tubelet_cli.__main__
"""


@pytest.fixture
def run(tmp_path):
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": NAME}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 40, 40]}],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    with open_writer(tmp_path / "found.jsonl") as writer:
        writer.write(found("photos/a.jpg", boxes=[[0, 0, 5, 5], BOX], label=NAME))
        writer.write(found("photos/<img>.jpg"))

    def run(*options):
        arguments = ["evaluate", "found.jsonl", "--truth", "truth.json", *options]
        command = [sys.executable, "-c", HEADLESS, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_json_is_alone_on_stdout_and_warnings_go_to_stderr(run):
    done = run("--json")
    scores = json.loads(done.stdout)
    assert (scores["protocol"], scores["hota"]) == ("coco", None)
    assert scores["map"] == pytest.approx(0.5)
    assert scores["classes"][NAME]["best"]["precision"] == 0.5
    assert done.stderr == f"warning: {scores['warnings'][0]}\n"


def test_tracks_are_scored_without_torch_opencv_or_numba(tmp_path):
    (tmp_path / "gt.txt").write_text("1,1,10,10,40,40,1\n2,1,10,10,40,40,1\n")
    (tmp_path / "out.txt").write_text("1,5,10,10,40,40,0.1\n2,6,10,10,40,40,0.1\n")
    command = [sys.executable, "-c", HEADLESS, "evaluate", "out.txt", "--truth", "gt.txt", "--json"]
    scores = json.loads(subprocess.check_output(command, cwd=tmp_path))
    # Every box is found, and each id covers half of the true track.
    assert [scores[name] for name in ("map", "hota", "idf1")] == pytest.approx([1, 0.5**0.5, 0.5])


def test_names_stay_text_in_the_table_and_the_report(run, tmp_path):
    done = run("--protocol", "VOC12", "--report", "report.html")
    assert "\x1b" not in done.stdout
    assert ["mAP", "50.0"] in [line.split() for line in done.stdout.splitlines()]
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert {"svg", "circle", "table"} <= set(tags) and not {"script", "img"} & set(tags)
    assert NAME in texts


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--protocol", "kitti"], "voc07"), (["--report", "truth.json"], ".html")],
)
def test_a_mistake_is_one_line(run, options, cause):
    done = run(*options)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


def test_what_detect_saves_of_a_video_lines_up_with_its_mot_folder(shared, tmp_path):
    clips, out = shared / "data/clips", tmp_path / "found.jsonl"
    tubelet = [sys.executable, "-m", "tubelet_cli"]
    video = clips / "TUD-Campus/video.mp4"
    subprocess.run([*tubelet, "detect", video, "--fps", "2", "--out", out], check=True)
    printed = subprocess.check_output([*tubelet, "evaluate", out, "--truth", clips, "--json"])
    scores = json.loads(printed)
    assert list(scores["sequences"]) == ["TUD-Campus"]
    assert scores["classes"]["person"]["best"]["precision"] > 0.7
    assert any("not in the detections, and count as missed" in w for w in scores["warnings"])


def test_labels_on_every_tenth_frame_are_noticed_and_can_be_scored_alone(tmp_path):
    (tmp_path / "gt.txt").write_text("".join(f"{n},1,0,0,9,9,1\n" for n in (1, 11, 21)))
    (tmp_path / "det.txt").write_text("".join(f"{n},-1,0,0,9,9,0.1\n" for n in range(1, 22)))
    command = [sys.executable, "-m", "tubelet_cli", "evaluate", "det.txt", "--truth", "gt.txt"]
    plain, skipping = (
        json.loads(subprocess.check_output([*command, "--json", *flags], cwd=tmp_path))
        for flags in ([], ["--skip-empty"])
    )
    assert "18 of 21 frames have no true box" in plain["warnings"][0]
    assert (skipping["frames"], skipping["map"]) == (3, 1)
