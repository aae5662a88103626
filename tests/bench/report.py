"""The rows that sections yield, and their Markdown format."""

from dataclasses import dataclass, field
from typing import Any

TABLE_HEADER = "| Measure | Result | Target |\n|---|---|---|"


@dataclass
class Row:
    label: str
    result: str
    target: str = ""
    is_target_met: bool = False
    failed_count: int = 0
    # The numeric values of `result`, for the JSON file and the chart.
    metrics: dict[str, Any] = field(default_factory=dict)

    def format_markdown(self) -> str:
        failure_text = f"; **{self.failed_count:,} failed**" if self.failed_count else ""
        status = "met" if self.is_target_met and not self.failed_count else "**missed**"
        return f"| {self.label} | {self.result}{failure_text} | {f'{self.target}: {status}' if self.target else ''} |"


def format_size(size_bytes: int) -> str:
    for unit_bytes, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size_bytes >= unit_bytes:
            return f"{size_bytes / unit_bytes:g} {name}"
    return f"{size_bytes} B"


def format_callers(caller_count: int) -> str:
    return "1 caller" if caller_count == 1 else f"{caller_count} callers"


def compute_ratio(numerator: float, denominator: float) -> float:
    """Returns 0 if `denominator` is 0, which happens only in a run with failures."""
    return numerator / denominator if denominator else 0.0
