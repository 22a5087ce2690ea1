"""Selects a runner from the user's arguments and environment. Only the selected runner is imported."""

from typing import TYPE_CHECKING, Any, NamedTuple

from aiomr.errors import UsageError
from aiomr.net.discovery import find_coordinator
from aiomr.submit.shortages import explaining_shortages
from aiomr.worker.startup import ForkServer, budget, check_slots, default_slots, require_files

if TYPE_CHECKING:
    from aiomr.net.cluster_key import KeyPath
    from aiomr.runners.base import Runner


class RunnerConfig(NamedTuple):
    address: str | None = None
    local: bool = False
    inline: bool = False
    workers: int | None = None
    slots: int | None = None
    memory: int | str | None = None
    key: "KeyPath" = None
    spark: Any = None

    @explaining_shortages()
    def runner(self) -> "Runner":
        sized = self.workers is not None or self.slots is not None
        on_spark = self.spark is not None
        embedded = self.local or sized or (self.memory is not None and not self.inline and not on_spark)
        if sum([self.address is not None, embedded, self.inline, on_spark]) > 1:
            raise UsageError(
                "A job can run in only one place: --connect, --local, --inline or --spark.",
                "Choose one. --workers, --slots and --memory belong to --local.",
            )
        workers = 1 if self.workers is None else check_slots(self.workers, "workers")
        slots = max(1, default_slots() // workers) if self.slots is None else self.slots
        check_slots(workers * slots)
        memory = budget(self.memory, 1 if self.inline or on_spark else workers * slots)
        if self.inline:
            from aiomr.runners.inline import InlineRunner

            return InlineRunner(memory)
        if on_spark:
            from aiomr.runners.spark import SparkRunner

            return SparkRunner(self.spark, memory)
        if not embedded and (found := find_coordinator(self.address, self.key)):
            from aiomr.runners.cluster import ClusterRunner

            return ClusterRunner(*found)
        require_files(workers * slots, workers)
        fork_server = ForkServer()  # started first, so that it imports in parallel with this process
        from aiomr.net.cluster_key import Key

        try:
            key = Key.find(self.key, create=True)
        except BaseException:
            fork_server.close()
            raise
        from aiomr.runners.embedded import EmbeddedRunner

        return EmbeddedRunner(fork_server, key, workers, slots, memory)
