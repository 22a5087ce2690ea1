"""Terminal progress bars for the map and reduce phases. They are erased when closed."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from aiomr.protocol.model import PhaseStatus


class Bars:
    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[tasks]}", markup=False),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=5,
        )
        self._bars: dict[str, dict[str, TaskID]] = {}
        self._progress.start()

    def show(self, job: str, name: str, phases: dict[str, PhaseStatus]) -> None:
        bars = self._bars.setdefault(job, {})
        for label, phase in phases.items():
            if label not in bars:
                bars[label] = self._progress.add_task(f"{name} {label}", start=False, total=1, tasks="")
            if phase.running or phase.done:
                self._progress.start_task(bars[label])
            tasks = f"{phase.done}/{phase.tasks} tasks" + (
                f", {phase.running} running" if phase.running else ""
            )
            self._progress.update(bars[label], completed=phase.fraction, tasks=tasks)

    def remove(self, job: str) -> None:
        for bar in self._bars.pop(job, {}).values():
            self._progress.remove_task(bar)

    def write_above(self, text: str) -> None:
        self._progress.console.out(text.removesuffix("\n"), highlight=False)

    def close(self) -> None:
        self._progress.stop()
