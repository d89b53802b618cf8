"""Prometheus metrics. Labels are routes, statuses and stored datasets, so they are bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from batchwell_service.api.admission.budget import Budget
from batchwell_service.engine.engine import Engine

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """One service's counters and gauges."""

    def __init__(self, engine: Engine, budget: Budget) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.samples = self._counter("samples", "Samples made", "dataset")
        self.sent_bytes = self._counter("sent_bytes", "Bytes of response bodies")
        self.requests = self._counter("requests", "Responses begun", "route", "status")
        self.failures = self._counter("failures", "Requests that ended in an unexpected error")
        self.dropped = self._counter("dropped_connections", "Connections that were cut", "reason")
        self.latency = Histogram(
            "batchwell_latency_seconds",
            "From a request's arrival to the start of its response",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )
        for name, meaning, read in (
            ("in_flight", "Memory reserved by requests", lambda: budget.used_bytes),
            ("in_flight_limit", "The budget for requests", lambda: budget.max_bytes),
            ("cache", "Resized splits and selections", lambda: engine.cache.used_bytes),
            ("gpu_cache", "Splits on the GPU", lambda: engine.backend.resident.used_bytes),
        ):
            Gauge(f"batchwell_{name}_bytes", meaning, registry=self.registry).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"batchwell_{name}", meaning, labels, registry=self.registry)
