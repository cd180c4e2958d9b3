import json

from tests.pages import Page
from tests.programs import output_of


def test_the_examples_of_evaluate_run_and_its_json_is_described(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Page("docs/evaluate.md", {})
    page.check_shell()
    page.check_python()
    printed = output_of("tubelet", "evaluate", "found.txt", "--truth", "gt.txt", "--json")
    assert json.loads(printed).keys() <= page.code_words()
