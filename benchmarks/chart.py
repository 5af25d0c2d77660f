"""The gain over SPU on each workload, one panel a figure."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.suites import Results
from benchmarks.tables import COMPARED, gains

GAIN, LOSS = "#2a6f97", "#c8553d"


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    panels = figure.subplots(1, len(COMPARED), sharey=True)
    for panel, (key, (title, _)) in zip(panels, COMPARED.items()):
        gain = gains(results, key)
        values, median = list(gain.values()), statistics.median(gain.values())
        colours = [GAIN if value >= 1 else LOSS for value in values]
        bars = panel.barh(list(gain), [value - 1 for value in values], left=1, color=colours)
        panel.bar_label(
            bars, [f"{value:.1f}" if value < 10 else f"{value:.0f}" for value in values], padding=2, size=8
        )
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(f"{title}\nmedian {median:.1f}×", size=11)
        panel.set_xscale("log")
        panel.set_xlim(min(0.8, min(values) / 3) if min(values) < 1 else 0.8, 3 * max(values))
        panel.xaxis.set_major_formatter("{x:g}×")
        panel.tick_params(axis="x", which="minor", labelbottom=False)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylim(len(results) - 0.4, -0.6)
    figure.supxlabel("SPU's figure over ours (further right is better)")
    figure.savefig(path, dpi=100)
