from tests.pages import Page
from tubelet.formats import read_detections


def test_the_examples_of_the_formats_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Page("docs/formats.md", {})
    page.check_python()
    (tmp_path / "a.jsonl").write_text(*page.blocks("json"))
    (result,) = read_detections(tmp_path / "a.jsonl")
    assert result.detections.tracks.tolist() == [7]
