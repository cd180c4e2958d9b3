import pytest
import yaml

from tests.programs import REPOSITORY, output_of, program
from tubelet_server.service import ServerSettings

KUBERNETES = REPOSITORY / "deploy/kubernetes"


@pytest.fixture(scope="module")
def manifest():
    return output_of(program("kustomize"), "build", KUBERNETES)


@pytest.fixture
def objects(manifest):
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(manifest)}


def test_manifests_match_the_api_schemas(manifest, objects, tmp_path):
    (path := tmp_path / "all.yaml").write_text(manifest)
    report = output_of(program("kubernetes-validate"), "--strict", "-k", "1.30", path)
    # The Prometheus Operator's PodMonitor has no schema there.
    assert report.count("passed for resource") == len(objects) - 1


def test_pod_has_a_gpu_tokens_and_time_to_drain(objects):
    pod = objects["Deployment", "tubelet"]["spec"]["template"]["spec"]
    (server,) = pod["containers"]
    assert server["resources"]["limits"]["nvidia.com/gpu"] == "1"
    variables = {variable["name"] for variable in server["env"]}
    assert "TUBELET_TOKEN_FILE" in variables and "TUBELET_ALLOW_ANONYMOUS" not in variables
    assert all("grpc" in server[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness"))
    pause = server["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause + ServerSettings.drain_seconds + 5


def test_everything_selects_a_pod_that_exists(objects):
    pods = [
        o["spec"]["template"]["metadata"]["labels"]
        for (kind, _), o in objects.items()
        if kind == "Deployment"
    ]
    for (kind, name), each in objects.items():
        if kind not in ("Namespace", "ConfigMap", "HorizontalPodAutoscaler"):
            selector = each["spec"].get("selector") or each["spec"]["podSelector"]
            assert selector.get("matchLabels", selector) in pods, (kind, name)


def test_proxy_gets_its_whole_configuration(objects):
    proxy = objects["Deployment", "tubelet-proxy"]
    volume = proxy["spec"]["template"]["spec"]["volumes"][0]
    files = objects["ConfigMap", volume["configMap"]["name"]]["data"]
    assert set(files) == {"nginx.conf", "listen.conf", "replicas.conf"}
    assert "50051 ssl;" in files["listen.conf"]
    assert objects["Service", "tubelet-replicas"]["spec"]["clusterIP"] == "None"
    namespace = proxy["metadata"]["namespace"]
    assert f"server tubelet-replicas.{namespace}.svc." in files["replicas.conf"]


def test_adapter_offers_the_metric_that_the_autoscaler_asks_for(objects):
    (asked,) = objects["HorizontalPodAutoscaler", "tubelet"]["spec"]["metrics"]
    values = yaml.safe_load((KUBERNETES / "adapter-values.yaml").read_text())
    (rule,) = values["rules"]["custom"]
    assert rule["seriesQuery"].partition("{")[0] == asked["pods"]["metric"]["name"]


def test_operator_is_given_every_alert():
    printed = yaml.safe_load_all(output_of(KUBERNETES / "alert-rules.sh"))
    folder = REPOSITORY / "deploy/prometheus"
    names = yaml.safe_load((folder / "prometheus.yaml").read_text())["rule_files"]
    rules = [yaml.safe_load((folder / name).read_text()) for name in names]
    assert [each["spec"] for each in printed] == rules
