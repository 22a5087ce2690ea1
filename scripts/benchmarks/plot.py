"""The plots in docs/performance.md."""

from matplotlib.figure import Figure

OURS, THEIRS = "#1f6fd0", "#b9bec6"
LABELS = {
    "aiomr": "aiomr",
    "duckdb": "DuckDB",
    "polars": "Polars",
    "daft": "Daft",
    "hadoop": "Hadoop (Java)",
    "dask": "Dask",
    "spark": "PySpark",
    "ray": "Ray Data",
    "datatrove": "datatrove",
}
COLUMNS = 3


def plot(medians, path):
    """A panel for each job, on one scale, with the fastest engine at the top."""
    panels = {
        name: sorted((seconds, engine) for engine, seconds in times.items() if engine in LABELS)
        for name, times in medians.items()
        if name != "pairs-own-combiner"
    }
    rows, most = -(-len(panels) // COLUMNS), max(map(len, panels.values()))
    longest = max(bars[-1][0] for bars in panels.values())
    figure = Figure(figsize=(10, 0.4 + (0.4 + 0.28 * most) * rows), layout="constrained")
    figure.suptitle("Seconds for the whole process on two cores", x=0.01, ha="left")
    for position, (name, times) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, position)
        seconds, engines = zip(*times, strict=True)
        colours = [OURS if engine == "aiomr" else THEIRS for engine in engines]
        axes.bar_label(
            axes.barh(list(map(LABELS.get, engines)), seconds, 0.7, color=colours), fmt="%.1f", padding=4
        )
        axes.set_title(name, loc="left", fontweight="bold", fontsize=11)
        axes.set(xlim=(0, 1.2 * longest), ylim=(most - 0.5, -0.5), xticks=[])
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=120)
