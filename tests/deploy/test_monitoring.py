import json
import math
import re
import sys
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import yaml

from tests.deploy.container import Container
from tests.deploy.load import feeding
from tests.programs import REPOSITORY, output_of, program
from tests.service.server_process import ServerProcess, eventually
from tests.service.wire import photo
from tubelet import Client
from tubelet_server.service.gpu_metrics import GpuCollector

DEPLOY = REPOSITORY / "deploy"
CASES = Path(__file__).with_name("alert_cases.yaml")
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
ALERTS = {
    rule["alert"]: rule["expr"].strip()
    for path in DEPLOY.glob("prometheus/*alerts.yaml")
    for group in yaml.safe_load(path.read_text())["groups"]
    for rule in group["rules"]
}


def test_promtool_accepts_the_configuration():
    output_of(program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yaml")


def test_each_alert_fires_when_it_should_and_is_explained():
    output_of(program("promtool"), "test", "rules", CASES)
    tests = yaml.safe_load(CASES.read_text())["tests"]
    cases = (case for test in tests for case in test["alert_rule_test"])
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == set(ALERTS)
    page = (REPOSITORY / "docs/operations.md").read_text()
    assert [name for name in ALERTS if f"`{name}`" not in page] == []


def test_grafana_is_given_its_data_source_and_dashboard(checkout):
    grafana = checkout.services()["grafana"]
    files = {m["target"]: Path(m["source"]) for m in grafana["volumes"] if m["type"] == "bind"}

    def provisioned(kind):
        return yaml.safe_load(files[f"/etc/grafana/provisioning/{kind}/tubelet.yaml"].read_text())

    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert json.loads(files[home].read_text()) == DASHBOARD
    assert provisioned("dashboards")["providers"][0]["options"]["path"] == str(Path(home).parent)
    assert provisioned("datasources")["datasources"][0]["url"] == "http://prometheus:9090"


def test_gpu_panels_name_the_metrics_that_the_server_has(monkeypatch):
    no_gpus = SimpleNamespace(nvmlInit=lambda: None, nvmlDeviceGetCount=lambda: 0)
    monkeypatch.setitem(sys.modules, "pynvml", no_gpus)
    shown = set(re.findall(r"tubelet_gpu_\w+", " ".join(PANEL_QUERIES)))
    assert shown == {family.name for family in GpuCollector().collect()}


def as_grafana_asks(query):
    query = query.replace("$__rate_interval", "20s")  # four scrapes
    for variable in DASHBOARD["templating"]["list"]:
        query = query.replace(f"${variable['name']}", variable.get("allValue", ""))
    return query


def values(address, query):
    connection = HTTPConnection(address)
    connection.request("GET", "/api/v1/query?" + urlencode({"query": query}))
    response = connection.getresponse()
    if response.status == 503:  # still starting
        return []
    answer = json.load(response)
    assert answer["status"] == "success", (query, answer)
    numbers = (float(series["value"][1]) for series in answer["data"]["result"])
    return [number for number in numbers if not math.isnan(number)]


def test_every_query_has_data_under_load(checkout, tiny_model, tmp_path):
    service = checkout.services()["prometheus"]
    command = [Path(program("prometheus")).name, *service["command"]]
    # An alert is a quantity and a threshold. A healthy server has the one, short of the other.
    quantities = [re.fullmatch(r"(?s)(.+) (?:<|>|==) [\d.]+", rule)[1] for rule in ALERTS.values()]
    (scaler,) = re.findall(
        r"metric: {name: (\w+)}", (DEPLOY / "kubernetes/scaling.yaml").read_text()
    )
    panels = [as_grafana_asks(query) for query in PANEL_QUERIES if "tubelet_gpu_" not in query]
    # Without its default, which would be data even if the metric were misnamed.
    queries = {query.replace(" or vector(0)", "") for query in [*panels, *quantities, scaler]}

    with ServerProcess("--model", tiny_model) as server, Client(server.address) as client:
        container = Container(service, tmp_path / "root", {"server:9464": server.metrics_address})
        address = container.address(9090)
        client.detect(photo())
        with (
            container.running(command, 9090),
            feeding(client, [{"mode": "live", "name": "gate"}, {"lookahead": 2}]),
        ):
            eventually(lambda: values(address, "count_over_time(tubelet_camera_sessions[1m]) > 2"))
            assert [query for query in queries if not values(address, query)] == []
            assert values(address, ALERTS["TubeletRunningOnCpu"]) == [1]
            assert values(address, ALERTS["TubeletServerDown"]) == []
            server.process.terminate()
            server.wait()
            assert eventually(lambda: values(address, ALERTS["TubeletServerDown"])) == [0]
            server.start()
