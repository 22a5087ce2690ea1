"""Selects a runner from the user's arguments and environment. Only the selected runner is imported."""

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from aiomr.errors import UsageError
from aiomr.net.discovery import find_coordinator
from aiomr.submit.shortages import explaining_shortages
from aiomr.worker.startup import ForkServer, budget, check_slots, default_slots, require_files

if TYPE_CHECKING:
    from aiomr.net.cluster_key import KeyPath
    from aiomr.packages.environments import LocalEnvironment
    from aiomr.packages.requirements import RequirementSource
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
    min_workers: int | None = None
    requirements: "RequirementSource | LocalEnvironment | None" = None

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
        least = 1 if self.min_workers is None else self.min_workers
        if type(least) is not int or least < 1:
            raise UsageError(f"--min-workers cannot be {least!r:.80}.", "Give a whole number from 1.")
        is_here = embedded or self.inline or on_spark
        found = None if is_here else find_coordinator(self.address, self.key)
        if not found and least > workers:
            raise UsageError(
                f"The job is to wait for {least:,} workers, but it would not run on a cluster.",
                "Start one with `aiomr up`, name one with --connect, or leave out --min-workers.",
            )
        environment = self._environment()
        if found:
            from aiomr.runners.cluster import ClusterRunner

            return ClusterRunner(*found, least, environment)
        runner: Runner
        if self.inline:
            from aiomr.runners.inline import InlineRunner

            runner = InlineRunner(memory)
        elif on_spark:
            from aiomr.runners.spark import SparkRunner

            runner = SparkRunner(self.spark, memory)
        else:
            runner = self._embedded(workers, slots, memory, environment)
        runner.packages = environment.packages if environment else ()
        return runner

    def _environment(self) -> "LocalEnvironment | None":
        if self.requirements is None:
            return None
        from aiomr.packages.environments import LocalEnvironment
        from aiomr.packages.requirements import Requirements

        if self.spark is not None:
            raise UsageError(
                "aiomr cannot bring packages to Spark.", "Install them on its executors instead."
            )
        if isinstance(environment := self.requirements, LocalEnvironment):
            return environment
        if not (requirements := Requirements.read([environment])):
            return None
        environment = LocalEnvironment.find(
            requirements, lambda text: print(f"aiomr: {text}", file=sys.stderr)
        )
        if self.inline and environment.python:
            raise UsageError(
                f"This process lacks the packages of {requirements.origin}, and an inline job runs in it.",
                "Install them here, or leave out inline=True.",
            )
        return environment

    def _embedded(
        self, workers: int, slots: int, memory: int, environment: "LocalEnvironment | None"
    ) -> "Runner":
        require_files(workers * slots, workers)
        # Started first, so that it imports in parallel with this process.
        fork_server = ForkServer(python=environment.python if environment else None)
        from aiomr.net.cluster_key import Key

        try:
            key = Key.find(self.key, create=True)
        except BaseException:
            fork_server.close()
            raise
        from aiomr.runners.embedded import EmbeddedRunner

        return EmbeddedRunner(fork_server, key, workers, slots, memory, environment)
