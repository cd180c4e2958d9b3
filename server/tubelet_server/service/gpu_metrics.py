"""GPU use and memory, read from NVIDIA's management library at each scrape."""

import logging

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

log = logging.getLogger(__name__)


class GpuCollector(Collector):
    """Reports each GPU that the process can see. It makes no CUDA call."""

    def collect(self) -> list[Metric]:
        import pynvml  # part of the `cuda` extra

        busy, used, total = (
            GaugeMetricFamily(f"tubelet_gpu_{name}", meaning, labels=["gpu"])
            for name, meaning in [
                ("utilization_ratio", "Share of the time in which a kernel was running."),
                ("memory_used_bytes", "GPU memory in use, by any process."),
                ("memory_total_bytes", "GPU memory installed."),
            ]
        )
        try:
            pynvml.nvmlInit()
            for index in range(pynvml.nvmlDeviceGetCount()):
                gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                memory = pynvml.nvmlDeviceGetMemoryInfo(gpu)
                used.add_metric([str(index)], memory.used)
                total.add_metric([str(index)], memory.total)
                busy.add_metric([str(index)], pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100)
        except pynvml.NVMLError as error:  # a MIG slice has no utilisation, for one
            log.debug("a GPU figure is not available", extra={"cause": str(error)})
        return [busy, used, total]
