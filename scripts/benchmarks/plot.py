"""The plot in docs/performance.md."""

from matplotlib.figure import Figure

BARS = {
    "aiomr": ("aiomr", "#1f6fd0"),
    "hadoop": ("Hadoop (Java)", "#b9bec6"),
    "dask": ("Dask", "#b9bec6"),
    "spark": ("PySpark", "#b9bec6"),
}
COLUMNS = 3


def plot(medians, path):
    """A panel for each job, on one scale."""
    medians = {name: times for name, times in medians.items() if name != "pairs-own-combiner"}
    rows = -(-len(medians) // COLUMNS)
    longest = max(times.get(engine, 0) for times in medians.values() for engine in BARS)
    figure = Figure(figsize=(10, 0.4 + 1.6 * rows), layout="constrained")
    figure.suptitle("Seconds for the whole process on two cores", x=0.01, ha="left")
    for position, (name, times) in enumerate(medians.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, position)
        shown = [engine for engine in BARS if engine in times]
        labels, colours = zip(*map(BARS.get, shown), strict=True)
        bars = axes.barh(labels, [times[engine] for engine in shown], 0.7, color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=4)
        axes.set_title(name, loc="left", fontweight="bold", fontsize=11)
        axes.set(xlim=(0, 1.2 * longest), ylim=(len(BARS) - 0.5, -0.5), xticks=[])
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=120)
