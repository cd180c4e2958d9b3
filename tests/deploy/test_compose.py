import re
import subprocess
from itertools import permutations
from pathlib import Path

import pytest
import yaml

from tests.deploy.dockerfile import stages
from tests.programs import REPOSITORY
from tubelet_server.service import ServerSettings

OVERRIDES = sorted(path.suffixes[0][1:] for path in REPOSITORY.glob("deploy/compose.*.yaml"))
LAYOUTS = [(), ("secure",), ("replicas",), ("replicas", "secure-replicas")]
DOCUMENTED = [(*layout, *device) for layout in LAYOUTS for device in [(), ("cpu",)]]


def servers(services):
    return {name: service for name, service in services.items() if name.startswith("server")}


def public(services):
    return {
        name
        for name, service in services.items()
        if any(port.get("host_ip") != "127.0.0.1" for port in service.get("ports", []))
    }


def mounted(service, target):
    (source,) = (mount["source"] for mount in service["volumes"] if mount["target"] == target)
    return Path(source).read_text()


def test_bare_command_starts_a_gpu_server_and_its_monitoring(checkout):
    services = checkout.services()
    assert set(services) == {"server", "prometheus", "grafana"}
    assert services["server"]["build"]["target"] == "gpu"
    assert services["server"]["environment"]["TUBELET_MODEL"] == ""


@pytest.mark.parametrize("settings", [".env", "deploy/.env"])
@pytest.mark.parametrize("replicas", [1, 2])
def test_one_variable_names_the_model(checkout, settings, replicas):
    if replicas == 2:
        files = "deploy/compose.yaml:deploy/compose.replicas.yaml"
        (checkout.root / ".env").write_text(f"COMPOSE_FILE={files}\n")
    with (checkout.root / settings).open("a") as file:
        file.write("TUBELET_MODEL=/models/coco.onnx\n")
    services = checkout.services(profile="tools")
    assert len(servers(services)) == replicas
    assert services["export"]["command"][-2:] == ["--out", "/models/coco.onnx"]
    (written,) = services["export"]["volumes"]
    for server in servers(services).values():
        assert server["environment"]["TUBELET_MODEL"] == "/models/coco.onnx"
        assert written | {"read_only": True} in server["volumes"]


@pytest.mark.parametrize("overrides", DOCUMENTED, ids="+".join)
def test_documented_combination_is_whole(checkout, overrides):
    checkout.make_secrets()
    services = checkout.services(*overrides)
    on_gpu, names = "cpu" not in overrides, set(servers(services))
    assert len(names) == (2 if "replicas" in overrides else 1)

    mounts = [mount for service in services.values() for mount in service["volumes"]]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    volumes = [mount["source"] for mount in mounts if mount["type"] == "volume"]
    assert len(volumes) == len(set(volumes))
    ports = [port["published"] for each in services.values() for port in each.get("ports", [])]
    assert sorted(ports) == ["3000", "50051", "9090"]

    gpus = set()
    for server in servers(services).values():
        assert server["build"]["target"] == ("gpu" if on_gpu else "cpu")
        assert server["build"]["target"] in stages()
        assert int(server["stop_grace_period"].removesuffix("s")) > ServerSettings.drain_seconds + 5
        if "deploy" in server:
            (device,) = server["deploy"]["resources"]["reservations"]["devices"]
            gpus.update(device["device_ids"])
    assert len(gpus) == (len(names) if on_gpu else 0)

    prometheus = services["prometheus"]
    (group,) = yaml.safe_load(mounted(prometheus, "/etc/prometheus/targets.yaml"))
    assert set(group["targets"]) == {f"{name}:9464" for name in names}
    assert ("RunningOnCpu" in mounted(prometheus, "/etc/prometheus/gpu-alerts.yaml")) == on_gpu
    if "replicas" in overrides:
        upstreams = mounted(services["proxy"], "/etc/proxy/replicas.conf")
        assert set(re.findall(r"server (\S+):50051", upstreams)) == names


def test_whatever_publishes_beyond_loopback_needs_tls_and_tokens(checkout):
    """For any overrides in any order, mistaken ones too."""
    opened = set()
    for overrides in (o for n in range(len(OVERRIDES) + 1) for o in permutations(OVERRIDES, n)):
        services = checkout.services(*overrides)
        reached = public(services)
        opened |= reached
        assert not reached or any("secure" in name for name in overrides)
        if "server" in reached:
            assert services["server"]["environment"]["TUBELET_TLS_CERT"]
        if "proxy" in reached:
            listens = re.findall(
                r"listen .*;", mounted(services["proxy"], "/etc/proxy/listen.conf")
            )
            assert listens == ["listen 0.0.0.0:50051 ssl;"]
            reached = reached - {"proxy"} | set(servers(services))
        for name in reached:
            assert services[name]["environment"]["TUBELET_ALLOW_ANONYMOUS"] == "false", overrides
            assert services[name]["environment"]["TUBELET_TOKEN_FILE"], overrides
    assert opened == {"server", "proxy"}


def test_open_proxy_cannot_reach_a_server_restarted_without_its_tokens(checkout):
    secure = checkout.services("replicas", "secure-replicas")
    reach = secure["proxy"]["networks"].keys()
    for server in servers(secure).values():
        assert reach & server["networks"].keys()
        assert secure["prometheus"]["networks"].keys() & server["networks"].keys()
    for server in servers(checkout.services("replicas")).values():
        assert not reach & server["networks"].keys()


def test_page_lists_the_combinations_that_are_tested():
    page = (REPOSITORY / "docs/deploy.md").read_text()
    listed = re.findall(r"`deploy/compose\.yaml(\S*)` \|", page)
    assert listed == ["".join(f":deploy/compose.{name}.yaml" for name in each) for each in LAYOUTS]


def test_grafana_has_no_account_and_only_shows(checkout):
    settings = checkout.services()["grafana"]["environment"]
    assert settings["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert settings["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    assert not any("PASSWORD" in name for name in settings)


def test_secrets_are_private_and_never_replaced(checkout):
    secrets = checkout.deploy / "secrets"
    checkout.make_secrets()
    first = {path: path.read_bytes() for path in secrets.iterdir()}
    checkout.make_secrets()
    assert {path: path.read_bytes() for path in secrets.iterdir()} == first
    assert secrets.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("host", ["", "gpu-1:50051", "a,DNS:b"])
def test_secrets_need_a_plain_host(checkout, host):
    done = subprocess.run([checkout.deploy / "make-secrets.sh", host], capture_output=True)
    assert done.returncode == 2 and b"host" in done.stderr.lower()
    assert not (checkout.deploy / "secrets").exists()
