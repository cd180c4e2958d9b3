import csv
import json
import os
import pty
import signal
import subprocess
import sys

import onnx
import pytest

from tests.media import clips
from tests.media.clips import ODD_NAMES, encoded, pan, write_clip
from tests.programs import free_port
from tests.sdk.comparing import FRAMES
from tests.sdk.conftest import address, clip  # noqa: F401 (fixtures)
from tests.sdk.rtsp_camera import SECRET, RtspCamera
from tests.service.server_process import TUBELET, eventually
from tubelet.formats import read_detections
from tubelet.media import open_source, read_image
from tubelet_cli.main import main

# ruff: noqa: F811 (the fixtures imported above)


@pytest.fixture
def detect(address, tmp_path, monkeypatch, capfd):
    """Run the command in this process, in an empty folder. Returns status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, server=address):
        options = ["--server", server] if server else []
        monkeypatch.setattr(sys, "argv", ["tubelet", "detect", *map(str, arguments), *options])
        with pytest.raises(SystemExit) as caught:
            main()
        out, err = capfd.readouterr()
        status = caught.value.code
        return (1, out, err + status) if isinstance(status, str) else (status, out, err)

    return run


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def names(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_with_no_server_it_runs_the_starter_and_says_so(tmp_path):
    path = write_clip(tmp_path / "a.mp4", 3)
    command = [*TUBELET, "detect", path, "--render", tmp_path / "boxes.mp4"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    best = [line["detections"][0] for line in lines(done.stdout)]
    assert [(box["label"], box["track"]) for box in best] == [("person", 1)] * 3
    assert "starter model" in done.stderr and len(done.stderr.splitlines()) == 2
    assert len(list(open_source(tmp_path / "boxes.mp4").frames())) == 3


@pytest.mark.parametrize("name", ["a.jsonl", "a.TXT", "deep/a.json"])
def test_each_format_reads_back(detect, clip, tmp_path, name):
    status, out, _ = detect(clip, "--out", name, "--classes", "person=0.5,cat")
    results = list(read_detections(tmp_path / name))
    assert (status, out, len(results)) == (0, "", FRAMES)
    assert {label for result in results for label in result.detections.labels} == {"person"}
    assert min(result.detections.scores.min() for result in results) >= 0.5


def test_options_reach_the_server(detect, clip):
    sampled = lines(detect(clip, "--fps", 5, "--temporal", "chains", "--lookahead", "all")[1])
    assert [(line["frame"], line["stage"]) for line in sampled] == [
        (n, "chains") for n in (0, 5, 10, 15)
    ]
    (candidates,) = lines(detect(clip, "--fps", 1, "--candidates")[1])
    assert len(candidates["detections"]) > len(sampled[0]["detections"])


def test_photos_are_stills_unless_they_are_a_sequence(detect, tmp_path):
    photos = ["f1.png", "f10.png", "f2.png"]
    for name, rgb in zip(photos, pan(3), strict=True):
        (tmp_path / name).write_bytes(encoded(rgb))
    stills = lines(detect(*photos)[1])
    assert [(line["source"], line["detections"][0]["track"]) for line in stills] == [
        (name, None) for name in photos
    ]
    clip = lines(detect(*photos, "--sequence", 10)[1])
    assert [(line["time"], line["detections"][0]["track"]) for line in clip] == [
        (0, 1),
        (0.1, 1),
        (0.2, 1),
    ]
    assert detect("f1.png", "--render", "one.png")[0] == detect(".", "--render", "drawn/")[0] == 0
    assert (read_image("one.png") != read_image("f1.png")).any()
    assert "f10.jpg" in names(tmp_path / "drawn" / f"{tmp_path.name[-48:]}.photos")


def test_it_carries_on_past_bad_sources_and_then_fails(detect, clip, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "bad.jpg").write_text("text")
    status, _, err = detect("gone.mp4", "empty.mp4", "bad.jpg", f"good={clip}", "--out", "a.jsonl")
    sources = [result.source for result in read_detections(tmp_path / "a.jsonl")]
    assert (status, sources) == (1, ["bad.jpg"] + ["good"] * FRAMES)
    assert [line.split(": ")[1] for line in err.splitlines()[:3]] == [
        "gone.mp4",
        "empty.mp4",
        "bad.jpg",
    ]


def test_a_run_with_a_failure_does_not_replace_a_good_file(detect, clip, tmp_path):
    (tmp_path / "a.jsonl").write_text("good")
    status, _, err = detect(clip, "gone.mp4", "--out", "a.jsonl")
    assert (status, (tmp_path / "a.jsonl").read_text()) == (1, "good")
    assert (
        len(lines((tmp_path / "a.jsonl.partial").read_text())) == FRAMES
        and "a.jsonl.partial" in err
    )


def test_a_truncated_video_gives_its_frames_with_a_warning(detect, clip, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:-2000])
    status, out, err = detect("cut.mp4")
    assert status == 0 and 0 < len(lines(out)) < FRAMES and "cut.mp4 was cut short" in err


def test_a_rerun_skips_only_what_is_finished_with_the_same_settings(detect, tmp_path, tiny_model):
    for name in ("in/a.mp4", "in/a.mkv", "in/b.mp4", "other/a.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_clip(tmp_path / name, 2)

    def frames_run(*more, **keywords):
        status, _, err = detect("in", "--out", "out/", *more, **keywords)
        assert status == 0
        return int(err.splitlines()[-1].split()[0]) if "frames/s" in err else 0

    assert (frames_run(), frames_run()) == (6, 0)
    assert names(tmp_path / "out") == ["a-2.jsonl", "a.jsonl", "b.jsonl"]
    write_clip(tmp_path / "in/b.mp4", 3)
    assert frames_run() == 3
    (tmp_path / "out/a.jsonl").unlink()
    assert frames_run() == 2
    assert (frames_run("--min-score", 0.5), frames_run("--min-score", 0.5)) == (7, 0)
    assert frames_run("--min-score", 0.5, "--model", tiny_model, server=None) == 0
    (tmp_path / "new.onnx").write_bytes(tiny_model.read_bytes() + b"\x32\x01a")  # a doc string
    assert frames_run("--min-score", 0.5, "--model", "new.onnx", server=None) == 7
    assert detect("other/a.mp4", "--out", "out/")[0] == 0
    assert next(read_detections(tmp_path / "out/a-3.jsonl")).source == "other/a.mp4"


def test_rendering_into_the_sources_own_folder_overwrites_nothing(detect, tmp_path):
    original = write_clip(tmp_path / "a.mp4", 2).read_bytes()
    assert (
        detect("a.mp4", "--render", "./", "--out", "./", "--format", "mot", "--summary", "./")[0]
        == 0
    )
    assert {"a-2.mp4", "a.tracks.csv", "a.txt"} <= set(names(tmp_path))
    assert (tmp_path / "a.mp4").read_bytes() == original


def test_the_summary_has_a_row_for_each_track_and_no_formula(detect, clip, tmp_path):
    detect(f"+cmd={clip}", "--summary", "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        row = next(csv.DictReader(file))
    wanted = {"source": "'+cmd", "track": "1", "label": "person", "last_frame": str(FRAMES - 1)}
    assert wanted.items() <= row.items()
    detect(clip, "--summary", "a.json")
    assert json.loads((tmp_path / "a.json").read_text())[0]["best_frame"] == int(row["best_frame"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gone.mp4", "gone.mp4: no such file"),
        ("empty.mp4", "empty.mp4: the file is empty"),
        ("noise.mp4 --out a.jsonl", "noise.mp4: not a video, or corrupt"),
        ("a.mp4 --render ./a.mp4", "is an input"),
        ("list.txt --out list.txt", "is an input"),
        ("a.mp4 --out a.xml", "end it in one of .jsonl"),
        ("a.mp4 a.mp4 --out a.txt", "can hold one source"),
        ("a.mp4 --render a.jpg", "can hold one photo"),
        ("a.mp4 a.mp4 --classes unicorn --out a.jsonl", "no class 'unicorn'"),
        ("a.mp4 --model other", "no model 'other'"),
        ("a.mp4 a.mp4 --fps 0", "fps must be"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(detect, clip, tmp_path, arguments, cause):
    files = {
        "a.mp4": clip.read_bytes(),
        "empty.mp4": b"",
        "noise.mp4": b"x" * 999,
        "list.txt": b"a.mp4",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    status, out, err = detect(*arguments.split())
    assert (status, out, len(err.splitlines())) == (1, "", 1) and cause in err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_server_that_is_not_there_is_named(detect, clip):
    absent = f"127.0.0.1:{free_port()}"
    status, out, err = detect(clip, server=absent)
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert f"no server is listening at {absent}" in err


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.onnx", "gone.onnx: No such file"),
        ("empty.onnx", "empty.onnx is empty"),
        ("noise.onnx", "noise.onnx is corrupt"),
        ("half.onnx", "half.onnx is corrupt"),
        ("newer.onnx", "newer.onnx has model format 99"),
    ],
)
def test_a_model_file_that_cannot_be_used_is_named(detect, clip, tiny_model, tmp_path, name, cause):
    whole = tiny_model.read_bytes()
    version = onnx.StringStringEntryProto(key="tubelet.format_version", value="99")
    files = {
        "empty.onnx": b"",
        "noise.onnx": b"not a model\n" * 99,
        "half.onnx": whole[: len(whole) // 2],
        "newer.onnx": whole + onnx.ModelProto(metadata_props=[version]).SerializeToString(),
    }
    if name in files:
        (tmp_path / name).write_bytes(files[name])
    status, out, err = detect(clip, "--model", name, "--out", "a.jsonl", server=None)
    assert (status, out, len(err.splitlines())) == (1, "", 1) and cause in err
    assert not list(tmp_path.glob("a.jsonl*"))


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_paths_work_as_inputs_and_as_outputs(detect, tmp_path, name):
    write_clip(tmp_path / "a.mp4", 2).rename(f"{name}.MP4")
    outputs = ("--out", f"{name}.JSONL", "--render", f"{name} 2.MP4", "--summary", f"{name}/")
    assert detect(f"{name}.MP4", *outputs)[0] == 0
    assert len(list(read_detections(tmp_path / f"{name}.JSONL"))) == 2
    assert len(list(open_source(f"{name} 2.MP4").frames())) == 2
    assert len(names(tmp_path / name)) == 1


def test_a_reader_that_leaves_ends_the_run_quietly(address, clip, tmp_path):
    clips.ffmpeg("-stream_loop", 2000, "-i", clip, "-c", "copy", tmp_path / "long.mp4")
    command = [*TUBELET, "detect", tmp_path / "long.mp4", "--server", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert json.loads(run.stdout.readline())["frame"] == 0
        run.stdout.close()
        assert b"rror" not in run.stderr.read()


def interrupted(partial, *arguments):
    with subprocess.Popen(
        [*TUBELET, "detect", *arguments], stderr=subprocess.PIPE, text=True
    ) as run:
        eventually(lambda: partial.exists() and partial.stat().st_size)
        run.send_signal(signal.SIGINT)
        return run.wait(120), run.stderr.read()


def test_ctrl_c_leaves_a_files_results_partial(address, clip, tmp_path):
    clips.ffmpeg("-stream_loop", 2000, "-i", clip, "-c", "copy", tmp_path / "long.mp4")
    out, partial = tmp_path / "a.jsonl", tmp_path / "a.jsonl.partial"
    status, err = interrupted(partial, tmp_path / "long.mp4", "--server", address, "--out", out)
    assert (status, out.exists()) == (130, False) and "Traceback" not in err
    assert lines(partial.read_text())[0]["frame"] == 0


def test_ctrl_c_finishes_a_cameras_files(address, tmp_path):
    out, partial = tmp_path / "out", tmp_path / "out/door.jsonl.partial"
    with RtspCamera(
        write_clip(tmp_path / "a.mp4", 48, options=clips.NO_B_FRAMES), tmp_path
    ) as camera:
        outputs = ("--out", f"{out}/", "--render", f"{out}/", "--lookahead", "5")
        status, err = interrupted(partial, f"door={camera.url}", "--server", address, *outputs)
    assert (status, names(out)) == (0, ["door.jsonl", "door.mp4"])
    results = list(read_detections(out / "door.jsonl"))
    assert len(results) > 5 and all(result.received for result in results)
    assert (
        SECRET not in err + (out / "door.jsonl").read_text() + (out / ".tubelet-runs").read_text()
    )


def test_a_terminal_gets_a_progress_bar(address, clip, tmp_path):
    screen, terminal = pty.openpty()
    command = [*TUBELET, "detect", clip, "--server", address, "--out", tmp_path / "a.jsonl"]
    subprocess.run(command, stderr=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen), os.close(terminal)
    assert "clip.mp4" in shown and f"/{FRAMES}" in shown


def test_a_rerun_does_not_take_its_renderings_for_sources(detect, tmp_path):
    folder = tmp_path / "all"
    folder.mkdir()
    write_clip(folder / "a.mp4", 3)
    for number, rgb in enumerate(pan(2)):
        (folder / f"{number}.png").write_bytes(encoded(rgb, "PNG"))
    command = ("all/**", "--out", "all/", "--render", "all/")
    assert detect(*command)[0] == 0
    written = names(folder)
    status, _, err = detect(*command)
    assert (status, names(folder)) == (0, written) and "Skipping 2 sources" in err
