"""The measurements of one trial, and their Markdown format."""

from collections import Counter
from dataclasses import dataclass, field

from ..report import Row, compute_ratio
from .connection import NO_RESPONSE

MEASURED_SERVICES = ("gateway", "router", "artifacts")
OPERATIONS = ("send", "get")
QUANTILES = {"p50": 0.5, "p99": 0.99}
COLUMNS = [
    "Load",
    "Send p50, p99",
    "Get p50, p99",
    "Failed",
    "CPU",
    "Peak MiB: gateway, router, artifacts",
    "Noisy tenant's 429, 503",
    "Result",
]
TABLE_HEADER = f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|"


@dataclass
class ProbeSamples:
    """The field names are the JSON keys of probe.py's output."""

    latencies_ms: dict[str, list[float]]
    # Failure counts by HTTP status or exception name.
    failures: dict[str, int]

    @property
    def request_count(self) -> int:
        return sum(map(len, self.latencies_ms.values()))

    def compute_percentiles(self, operation: str) -> dict[str, float]:
        latencies_ms = sorted(self.latencies_ms[operation])
        return {name: latencies_ms[int(quantile * len(latencies_ms))] for name, quantile in QUANTILES.items()}


@dataclass
class Outcome:
    """`label` describes the load and its size, and `result` contains its load-specific metrics."""

    label: str
    result: str


@dataclass
class TrialRow(Row):
    # The columns between the label and the result.
    cells: list[str] = field(default_factory=list)

    def format_markdown(self) -> str:
        failure_text = f"; **{self.failed_count:,} unexpected responses**" if self.failed_count else ""
        return f"| {' | '.join([self.label, *self.cells, self.result + failure_text])} |"


@dataclass
class Measurement:
    idle_samples: ProbeSamples | None = None
    load_samples: ProbeSamples | None = None
    # CPU utilization, as fractions of all cores.
    cpu_fraction: float = 0
    generator_cpu_fraction: float = 0
    peak_bytes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(MEASURED_SERVICES, 0))

    def build_row(self, outcome: Outcome, status_counts: Counter[int], unexpected_count: int) -> TrialRow:
        idle_ms = {operation: self.idle_samples.compute_percentiles(operation) for operation in OPERATIONS}
        load_ms = {operation: self.load_samples.compute_percentiles(operation) for operation in OPERATIONS}
        ratios = {
            operation: {name: compute_ratio(load_ms[operation][name], idle_ms[operation][name]) for name in QUANTILES}
            for operation in OPERATIONS
        }
        no_response_text = f"; {status_counts[NO_RESPONSE]:,} without a response" if status_counts[NO_RESPONSE] else ""
        cells = [
            *(", ".join(f"{ratio:,.1f}x" for ratio in ratios[operation].values()) for operation in OPERATIONS),
            f"{sum(self.load_samples.failures.values()):,} of {self.load_samples.request_count:,}",
            f"{self.cpu_fraction:.0%}",
            ", ".join(f"{size_bytes >> 20}" for size_bytes in self.peak_bytes.values()),
            f"{status_counts[429]}, {status_counts[503]}{no_response_text}",
        ]
        metrics = {
            "ratios": ratios,
            "idle_ms": idle_ms,
            "load_ms": load_ms,
            "max_load_ms": {operation: max(self.load_samples.latencies_ms[operation]) for operation in OPERATIONS},
            "probe_failures": self.load_samples.failures,
            "cpu_fraction": self.cpu_fraction,
            "generator_cpu_fraction": self.generator_cpu_fraction,
            "peak_bytes": self.peak_bytes,
            "noisy_status_counts": dict(status_counts),
        }
        return TrialRow(outcome.label, outcome.result, failed_count=unexpected_count, metrics=metrics, cells=cells)
