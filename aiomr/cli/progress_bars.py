"""Terminal progress bars for the map and reduce phases. They are erased when closed."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from aiomr.cli.summary import time_left
from aiomr.protocol.model import PhaseStatus


class Bars:
    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[tasks]}", markup=False, table_column=Column()),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=5,
        )
        self._bars: dict[str, dict[str, TaskID]] = {}
        self._progress.start()

    def show(self, job: str, name: str, phases: dict[str, PhaseStatus], held_up_by: str) -> None:
        if not {f"{name} {kind}" for kind in phases}.issuperset(self._bars.get(job, ())):
            self.remove(job)  # a workflow has gone on to another step
        bars = self._bars.setdefault(job, {})
        for kind, phase in phases.items():
            if (label := f"{name} {kind}") not in bars:
                bars[label] = self._progress.add_task(label, start=False, total=1, tasks="")
            if phase.running or phase.done:
                self._progress.start_task(bars[label])
            tasks = f"{phase.done}/{phase.tasks} tasks" + (
                f", {phase.running} running" if phase.running else ""
            )
            tasks += time_left(phase, ", ") + (f". {held_up_by}" if held_up_by and kind == "reduce" else "")
            self._progress.update(bars[label], completed=phase.fraction, tasks=tasks)

    def remove(self, job: str) -> None:
        for bar in self._bars.pop(job, {}).values():
            self._progress.remove_task(bar)

    def write_above(self, text: str) -> None:
        self._progress.console.out(text.removesuffix("\n"), highlight=False)

    def close(self) -> None:
        self._progress.stop()
