"""The round trips as an SVG bar chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .report import Row

# The background is transparent, so every color needs contrast with both light and dark themes.
TEXT_COLOR = "#7b838c"
SERVER_COLORS = {"Hub": "#2f81f7", "Rust peer": "#d9772b", "Python peer": "#8b949e"}
STYLE = {"font.size": 9, "text.color": TEXT_COLOR, "ytick.labelcolor": TEXT_COLOR, "svg.hashsalt": "bench"}


def draw_chart(rows: list[Row], path: Path) -> None:
    """Writes the chart to `path`. Rates differ 100x between sizes, so each size has its own panel and scale."""
    panels: dict[str, dict[str, dict[str, float]]] = {}
    for metrics in (row.metrics for row in rows if "server" in row.metrics):
        size_label, caller_label = metrics["case"].split(", ")
        panels.setdefault(size_label, {}).setdefault(caller_label, {})[metrics["server"]] = metrics["rate"]
    panel_heights = [len(cases) for cases in panels.values()]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(7, 0.9 + 0.36 * sum(panel_heights) + 0.2 * len(panels)), layout="constrained")
        all_axes = figure.subplots(len(panels), height_ratios=panel_heights, squeeze=False)[:, 0]
        for axes, (size_label, cases) in zip(all_axes, panels.items(), strict=True):
            servers = list(next(iter(cases.values())))
            bar_height = 0.84 / len(servers)
            for server_index, server in enumerate(servers):
                positions = [case_index + (server_index + 0.5) * bar_height - 0.42 for case_index in range(len(cases))]
                rates = [case[server] for case in cases.values()]
                bars = axes.barh(positions, rates, bar_height * 0.9, color=SERVER_COLORS[server], label=server)
                axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=7.5)
            axes.set_title(f"{size_label} of text", loc="left", fontsize=9, fontweight="bold", pad=2)
            axes.set_yticks(range(len(cases)), list(cases))
            axes.set(xticks=[], ylim=(len(cases) - 0.5, -0.5), xmargin=0.08, frame_on=False)
            axes.tick_params(length=0)
        figure.suptitle("Durable round trips per second", fontweight="bold")
        figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
