"""The pages on the server, its metrics and its load generator say what the code does."""

import re
import subprocess
import sys
from dataclasses import fields

import pytest

from tests.pages import Page
from tests.programs import program
from tests.service.server_process import TUBELET
from tubelet.bench import Trial
from tubelet_server.service.gpu_metrics import GpuCollector


def options_of(command):
    """Return each option's default, or None."""
    text = subprocess.check_output([*TUBELET, command, "--help"], text=True)
    entries = (" ".join(entry.split()) for entry in re.split(r"\n  (?=--)", text)[1:-1])
    return {e.split()[0]: (m := re.search(r"default: ([^;\]]+)", e)) and m[1] for e in entries}


@pytest.mark.parametrize(("command", "page"), [("serve", "server"), ("bench", "bench")])
def test_every_option_is_listed_with_its_default(command, page):
    page, options = Page(f"docs/{page}.md", {}), options_of(command)
    assert len(options) > 10 and set(options) <= page.code_words()
    for name, default in options.items():
        assert not default or f"| `{name}` | {default} |" in page.text.replace(",", "")


def test_every_figure_of_a_trial_is_explained():
    assert {field.name for field in fields(Trial)} <= Page("docs/bench.md", {}).code_words()


def test_the_listed_metrics_are_those_that_exist(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", NoDriver)
    served = re.findall(r"# TYPE (tubelet_\w+)", server.http_get("/metrics"))
    listed = {word for word in Page("docs/metrics.md", {}).code_words() if "tubelet_" in word}
    assert listed == {*served, *(family.name for family in GpuCollector().collect())}


class NoDriver:
    NVMLError = AttributeError


@pytest.mark.parametrize("name", ["server", "metrics"])
def test_shell_examples_print_what_the_page_says(server, name):
    program("curl")
    real = {"localhost:50051": server.address, "localhost:9464": server.metrics_address}
    Page(f"docs/{name}.md", real | {"$ tubelet": f"$ {' '.join(TUBELET)}"}).check_shell()
