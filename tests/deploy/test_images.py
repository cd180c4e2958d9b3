import os
import shutil
import subprocess
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.container import Container
from tests.deploy.dockerfile import Image, prepare_builder
from tests.programs import REPOSITORY, output_of, program
from tests.service.server_process import eventually
from tests.service.wire import panned, photo
from tubelet import Client
from tubelet.errors import AuthenticationError, TubeletError

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
IMAGE_PLATFORM = {"platform_machine": "x86_64", "sys_platform": "linux"}


@contextmanager
def open_folder():
    """A temporary folder that, unlike pytest's, another user can enter."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextmanager
def built(target):
    with open_folder() as builder:
        prepare_builder(builder)
        image = Image(target, builder)
        output_of("chmod", "-R", "a-w", image.root / "opt")
        yield image


class ImageContainer(Container):
    """Runs a service from its image, as the image's user, with a read-only home."""

    def __init__(self, service, root, image):
        super().__init__(service, root, image_root=image.root)
        (root / "home").mkdir(mode=0o555)
        inherited = {name: value for name, value in image.environment.items() if name != "PATH"}
        variables = {"HOME": str(root / "home"), "PATH": image.environment["PATH"]}
        self.options = image.as_user() | {"env": variables | self.environment(inherited)}
        self.command = image.entrypoint + (service["command"] or image.command)
        self._health_check = image.health_check

    def run(self, command):
        arguments = list(map(self.localized, command))
        return subprocess.run(arguments, capture_output=True, text=True, **self.options)

    def healthy(self):
        return self.run(self._health_check).returncode == 0

    @contextmanager
    def serving(self):
        with self.running(self.command, 9464, **self.options) as process:
            eventually(self.healthy)
            yield process


@pytest.fixture(scope="module")
def cpu_image():
    program("docker-compose")
    with built("cpu") as image:
        yield image


@pytest.fixture
def root():
    with open_folder() as folder:
        yield folder


def test_hadolint_passes():
    output_of(program("hadolint"), "--failure-threshold=style", REPOSITORY / "Dockerfile")


def pins(name):
    lines = (REPOSITORY / f"deploy/requirements/{name}.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def requirements_of(extra):
    for requirement in map(Requirement, PROJECT["optional-dependencies"][extra]):
        if requirement.name == PROJECT["name"]:
            yield from (each for name in requirement.extras for each in requirements_of(name))
        elif not requirement.marker or requirement.marker.evaluate(IMAGE_PLATFORM):
            yield requirement


@pytest.mark.parametrize(
    ("name", "extra"), [("gpu", "cuda"), ("cpu", "server"), ("export", "export")]
)
def test_pins_satisfy_the_project(name, extra):
    pinned = pins(name)
    if name == "cpu":
        pinned["onnxruntime-gpu"] = pinned["onnxruntime"]
    for requirement in [*map(Requirement, PROJECT["dependencies"]), *requirements_of(extra)]:
        version = pinned.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: run scripts/pin.sh"


@pytest.mark.parametrize("name", ["gpu", "cpu"])
def test_serving_images_have_one_onnxruntime_and_no_torch(name):
    assert len({"onnxruntime", "onnxruntime-gpu"} & set(pins(name))) == 1
    assert not {"torch", "torchvision"} & set(pins(name))


def test_compose_service_detects_drains_and_keeps_its_kernels(cpu_image, checkout, root):
    container = ImageContainer(checkout.services("cpu")["server"], root, cpu_image)

    def kernels():
        files = container.path("/var/cache/tubelet").rglob("*.nbc")
        return {path: path.stat().st_mtime_ns for path in files}

    assert not container.healthy()
    with container.serving() as process, Client(container.address(50051)) as client:
        assert Path(f"/proc/{process.pid}").stat().st_uid == (os.geteuid() or 65534)
        assert [(model.name, model.device) for model in client.models()] == [("starter", "cpu")]
        assert "cat" in client.detect(photo("chelsea")).detections.labels
        assert ["person" in r.detections.labels for r in client.stream(panned(3))] == [True] * 3
    assert process.returncode == 0
    compiled = kernels()
    with container.serving():
        assert compiled and kernels() == compiled
    # The other tests need not compile them again.
    cache = container.path("/var/cache/tubelet")
    output_of("cp", "-a", f"{cache}/.", cpu_image.root / "var/cache/tubelet")


def test_secure_service_needs_tls_and_a_token(cpu_image, checkout, root, tiny_model):
    access = checkout.make_secrets()
    shutil.copyfile(tiny_model, checkout.deploy / "models/mine.onnx")
    (checkout.deploy / ".env").write_text("TUBELET_MODEL=/models/mine.onnx\n")
    container = ImageContainer(checkout.services("cpu", "secure")["server"], root, cpu_image)
    address = container.address(50051)
    with container.serving():
        with Client(address, **access) as client:
            assert [model.name for model in client.models()] == ["mine"]
            assert "person" in client.detect(photo()).detections.labels
        with Client(address, ca=access["ca"]) as client, pytest.raises(AuthenticationError):
            client.models()
        with Client(address, token=access["token"]) as client, pytest.raises(TubeletError):
            client.models()


@pytest.mark.slow
def test_gpu_image_installs_and_refuses_to_run_on_the_cpu(checkout, root):
    with built("gpu") as image:
        container = ImageContainer(checkout.services()["server"], root, image)
        container.options["env"]["CUDA_VISIBLE_DEVICES"] = ""
        assert container.run(["pip", "check"]).returncode == 0
        done = container.run(container.command)
    assert done.returncode != 0
    assert "CUDA" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_export_image_writes_a_model_into_the_mount(checkout, root, shared):
    for name in "starter.safetensors", "classes.txt":
        shutil.copyfile(shared / "models" / name, checkout.deploy / "models" / name)
    with built("export") as image:
        container = ImageContainer(checkout.services(profile="tools")["export"], root, image)
        container.path("/models").chmod(0o777)
        # Local weights stand in for the published ones, which would be downloaded.
        command = [
            "/models/starter.safetensors" if word.startswith("torchvision:") else word
            for word in container.command
        ]
        done = container.run([*command, "--classes", "/models/classes.txt"])
        assert done.returncode == 0, done.stderr
        assert "person" in container.run(["tubelet", "inspect", "/models/coco.onnx"]).stdout
