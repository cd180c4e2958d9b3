"""Replays the Dockerfile in a temporary folder, with this machine's Python as the base image."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from tests.deploy.container import moved
from tests.programs import REPOSITORY, output_of


def stages():
    """Return {name: (base, [(instruction, arguments), ...])}."""
    text = re.sub(r"(?m)^#.*|\\\n", "", (REPOSITORY / "Dockerfile").read_text())
    found = {}
    for line in filter(None, text.splitlines()):
        instruction, arguments = line.split(" ", 1)
        if instruction == "FROM":
            base, name = arguments.split(" AS ")
            found[name] = base, (steps := [])
        else:
            steps.append((instruction, arguments))
    return found


def steps_of(target):
    base, steps = stages()[target]
    return (steps_of(base) if base in stages() else []) + steps


def prepare_builder(folder):
    """Lay out the build context, by .dockerignore's list, and a `python` that anyone can run."""
    for name in re.findall(r"(?m)^!(.+)", (REPOSITORY / ".dockerignore").read_text()):
        _copy(REPOSITORY / name, folder / "context" / name)
    output_of("chmod", "-R", "go=", folder / "context")  # as a checkout under umask 077 is
    python = Path(sys.executable).resolve()
    if not all(parent.stat().st_mode & 1 for parent in python.parents):
        python = Path(shutil.which("python3", path=os.defpath)).resolve()
    (folder / "base").mkdir()
    (folder / "base/python").symlink_to(python)


class Image:
    def __init__(self, target, builder):
        self.root = builder / target
        self.environment = {"PATH": f"{builder / 'base'}:{os.defpath}"}
        self.entrypoint, self.command, self.health_check = [], [], None
        self.user = "0:0"
        self.workdir = self.root
        self._builder = builder
        for instruction, arguments in steps_of(target):
            self._apply(instruction, arguments)

    def as_user(self):
        """Keywords for `subprocess`. Only root can become the image's user."""
        user, group = map(int, self.user.split(":"))
        assert user != 0
        identity = {"user": user, "group": group, "extra_groups": []} if os.geteuid() == 0 else {}
        return {"cwd": self.workdir, **identity}

    def _apply(self, instruction, arguments):
        match instruction:
            case "ENV":
                for name, value in (pair.split("=", 1) for pair in shlex.split(arguments)):
                    if name == "PATH":
                        value = moved(value, self.root).replace("$PATH", self.environment["PATH"])
                    self.environment[name] = value
            case "WORKDIR":
                self.workdir = Path(moved(arguments, self.root))
                self.workdir.mkdir(parents=True)
            case "COPY":
                self._copy_in(*arguments.split())
            case "RUN":  # pip keeps this machine's index and certificates
                outside = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
                script, variables = moved(arguments, self.root), outside | self.environment
                output_of("sh", "-c", script, cwd=self.workdir, env=variables, umask=0o022)
            case "USER":
                self.user = arguments
            case "ENTRYPOINT":
                self.entrypoint = json.loads(arguments)
            case "CMD":
                self.command = json.loads(arguments)
            case "HEALTHCHECK":
                self.health_check = json.loads(arguments.partition(" CMD ")[2])
            case _:
                assert instruction == "EXPOSE", f"{instruction} is not replayed"

    def _copy_in(self, *words):
        flags = dict(word.split("=") for word in words if word.startswith("--"))
        *sources, destination = words[len(flags) :]
        origin = self._builder / "context"
        if "--from" in flags:
            origin = Image(flags["--from"], self._builder).root
        for source in (origin / name.lstrip("/") for name in sources):
            target = self.workdir / destination / ("" if source.is_dir() else source.name)
            _copy(source, target)
            if "--chmod" in flags:
                target.chmod(int(flags["--chmod"], 8))


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)
