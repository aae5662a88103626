"""The result of one load generator run, and medians over several runs."""

from dataclasses import dataclass, field
from statistics import median
from typing import Any

from .report import Row, compute_ratio


@dataclass
class RunResult:
    """The field names are the JSON keys of the load generator's output."""

    success_count: int
    failure_count: int
    first_error: str | None
    seconds: float
    latencies_ms: list[float]
    cpu_seconds: dict[str, float] = field(default_factory=dict)

    def get_percentile(self, quantile: float) -> float:
        return sorted(self.latencies_ms)[int(quantile * len(self.latencies_ms))] if self.latencies_ms else 0.0


class RunSet:
    """Medians over `runs`. `units_per_call` is the number of counted items, such as chunks, in one call."""

    def __init__(self, runs: list[RunResult], units_per_call: int = 1) -> None:
        self.runs = runs
        self.failed_count = sum(run.failure_count for run in runs)
        self.rates = [units_per_call * compute_ratio(run.success_count, run.seconds) for run in runs]
        self.rate = median(self.rates)
        self.p50 = median(run.get_percentile(0.5) for run in runs)
        self.p99 = median(run.get_percentile(0.99) for run in runs)
        # Computed from totals, because the kernel accounts CPU time in 10 ms ticks.
        unit_count = units_per_call * sum(run.success_count for run in runs)
        self.cpu_microseconds = {
            name: 1e6 * compute_ratio(sum(run.cpu_seconds[name] for run in runs), unit_count)
            for name in runs[0].cpu_seconds
        }

    def get_metrics(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("rate", "rates", "p50", "p99", "cpu_microseconds")}

    def format_performance(self) -> str:
        return f"{self.rate:,.0f} tasks/s, p50 {self.p50:,.1f} ms, p99 {self.p99:,.1f} ms"

    def build_row(
        self, label: str, result: str = "", target: str = "", is_target_met: bool = False, **metrics: Any
    ) -> Row:
        return Row(
            label,
            result or self.format_performance(),
            target,
            is_target_met,
            self.failed_count,
            self.get_metrics() | metrics,
        )

    def build_ratio_row(self, label: str, baseline: "RunSet", min_ratio: float) -> Row:
        ratio = compute_ratio(self.rate, baseline.rate)
        return self.build_row(
            label,
            f"{ratio:.0%}: {self.format_performance()}",
            f"at least {min_ratio:.0%}",
            ratio >= min_ratio,
            ratio=ratio,
        )

    def build_cpu_row(self, label: str, unit: str = "task") -> Row:
        breakdown = ", ".join(f"{name} {microseconds:,.0f}" for name, microseconds in self.cpu_microseconds.items())
        return Row(f"{label}: CPU µs per {unit}", f"{sum(self.cpu_microseconds.values()):,.0f} ({breakdown})")
