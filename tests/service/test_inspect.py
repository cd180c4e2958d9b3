import hashlib
import json
import socket
import subprocess

from tests.service.server_process import TUBELET


def inspect(*arguments):
    return subprocess.run([*TUBELET, "inspect", *arguments], capture_output=True, text=True)


def test_a_file_is_described(tiny_model):
    facts = json.loads(inspect(tiny_model, "--json").stdout)
    assert facts["sha256"] == hashlib.sha256(tiny_model.read_bytes()).hexdigest()
    assert facts["preprocessing"]["min_size"] == 128 and "person" in facts["classes"]
    assert "  min size:" in inspect(tiny_model).stdout


def test_a_server_is_described_with_its_device(server):
    done = inspect("--server", server.address, "--timeout=60")
    words = " ".join(done.stdout.split())
    assert done.returncode == 0 and "status: serving" in words and "device: cpu" in words
    assert "name: tiny" in words and "name: shouting" in words


def test_each_mistake_gets_one_line(tmp_path):
    (tmp_path / "bad.onnx").write_bytes(b"not a model")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for arguments, cause in [
            ([], "either a model file or --server"),
            ([tmp_path / "bad.onnx"], "corrupt"),
            ([tmp_path / "none.onnx"], "No such file"),
            (["--server", f"127.0.0.1:{unused.getsockname()[1]}"], "no server is listening"),
        ]:
            done = inspect(*arguments)
            assert done.returncode == 1 and cause in done.stderr
            assert len(done.stderr.splitlines()) == 1
