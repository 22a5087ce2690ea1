"""Plans a job so that it can reuse the most from its cache, and names the entry of each task."""

import os
import re
from collections import Counter
from contextlib import suppress
from functools import cache, partial
from itertools import compress

from msgspec.structs import replace

from aiomr.formats import Piece
from aiomr.protocol.model import Counters, TaskKind, Totals, combined_digest
from aiomr.storage import StorageContext, is_local
from aiomr.submit.cache import cuts
from aiomr.submit.cache.dependencies import Dependencies
from aiomr.submit.cache.explanation import explain, name_digest
from aiomr.submit.cache.fingerprint import digest_of
from aiomr.submit.cache.history import Cut, Plan, add_plan, file_fingerprint, read_plans
from aiomr.submit.cache.job_definition import Fingerprints
from aiomr.submit.plan import Capacity, RunOptions
from aiomr.tasks.cache_entries import UNUSABLE, CacheFolder, TaskRecord, entry_name
from aiomr.tasks.commit import written_by
from aiomr.tasks.spec import CachedWriter, CacheKeys, JobSpec, Program, RestoreStage

LEEWAY = 4  # how many times larger or smaller a job may become, and keep its reducers and key ranges
MAX_TRUSTED = 8  # earlier versions of the code

_MAX_FOLDER_NAME = 100


class CachePlanner:
    """Its methods block. `replan` comes first."""

    def __init__(
        self,
        url: str,
        program: Program,
        dependencies: Dependencies,
        options: RunOptions,
        storage: StorageContext,
    ) -> None:
        name = re.sub(r"\W", "_", type(program.job).__name__, flags=re.ASCII)[:_MAX_FOLDER_NAME]
        self.keys = CacheKeys(url, name)
        self.folder = CacheFolder(url, name, storage)
        self._program = program
        self._dependencies = dependencies
        self._options = options
        self._storage = storage
        self._maps = Fingerprints(dependencies.maps.code, dict(dependencies.maps.settings))
        self._stems = dependencies.stems
        self._files: list[str] = []  # their fingerprints
        self._cut_at: dict[Piece, int] = {}  # the sizes that files had when their pieces were cut
        self._plans = read_plans(self.folder)
        self._codes: dict[str, list[str]] = {}
        self._exists = cache(self._find)
        self._cuts: list[cuts.Placed] = []
        self._sized_for = 0

    def replan(self, spec: JobSpec, capacity: Capacity) -> JobSpec:
        """In place of the splits and reducers that the job would have without a cache."""
        file_sizes = [input.file.size for input in spec.files]
        self._files = list(map(file_fingerprint, self._stems, file_sizes))
        self._codes, self._sized_for = self._code_versions(), sum(file_sizes)
        self._maps.settings["the types of the input's columns"] = digest_of(spec.input_types)
        self._maps.settings["the sample"] = digest_of(self._options.sample)
        sizes = dict(zip(self._files + self._stems, 2 * file_sizes, strict=True))
        plans = [plan for plan in self._plans if self._has_our_maps(plan)]
        shared = {plan.id: sum(sizes.get(file, -1) + 1 for file in plan.identities()) for plan in plans}
        plans = sorted((plan for plan in plans if shared[plan.id]), key=lambda plan: -shared[plan.id])
        kept: list[cuts.Placed] = []
        for plan in plans:
            if self._is_reasonable(plan, spec, shared[plan.id]) and (
                kept := self._kept_cuts(plan, plans, spec)
            ):
                spec = replace(spec, reducers=plan.reducers, cuts=plan.key_cuts)
                self._sized_for = plan.sized_for
                break
        if spec.record_limits or not spec.files:  # a sample's windows move with every file anyway
            self._cuts = [(0, Cut(self._files))]
            return spec
        self._cuts = cuts.cut_the_rest(
            kept, self._stems, spec, self._program, self._options, capacity, self._storage
        )
        self._cut_at = cuts.sizes_when_cut(self._cuts)
        splits = [split for placed in self._cuts for split in cuts.splits_of(placed, spec)]
        return replace(spec, splits=splits, record_ranges=cuts.record_ranges(self._cuts))

    def for_scan(self, spec: JobSpec) -> JobSpec:
        """A scan's output names files by their index, and its verdict depends on what else may be skipped."""
        scanned = (
            ([piece.file for piece in split], self._split(spec, split), spec.skip_bad_records > 0)
            for split in spec.splits
        )
        if is_local(self.keys.url):  # tasks keep nothing in a cache that does not exist
            with suppress(OSError):
                os.makedirs(self.keys.url, exist_ok=True)
        keys = {"map": [digest_of("scan", _digest(self._maps.settings), *split) for split in scanned]}
        return replace(spec, cache=replace(self.keys, codes=self._codes, keys=keys))

    def with_keys(self, spec: JobSpec) -> JobSpec:
        """Once its damaged files and key ranges are known."""
        shuffle = digest_of(_digest(self._maps.settings), spec.reducers, spec.cuts)
        maps = [digest_of(shuffle, self._split(spec, split)) for split in spec.splits]
        inputs = digest_of(shuffle, maps, _digest(self._dependencies.reduces.settings))
        keys = {"map": maps, "reduce": [digest_of(inputs, index) for index in range(spec.reducers)]}
        return replace(spec, cache=replace(self.keys, codes=self._codes, keys=keys))

    def plan_of(self, spec: JobSpec) -> Plan:
        assert spec.cache
        keys, dependencies = spec.cache.keys, self._dependencies
        map_keys = iter(keys["map"])
        listed = [
            replace(
                cut,
                keys=[next(map_keys) for _ in range(len(cut.ranges) or 1)]
                if len(self._cuts) > 1
                else keys["map"],
            )
            for _, cut in self._cuts
        ]
        return Plan(
            digest_of(self._codes["reduce"][0], keys["map"], keys["reduce"]),
            0.0,
            self._maps,
            dependencies.reduces,
            self._codes,
            dependencies.class_ids,
            [name_digest(input.file.name) for input in spec.files],
            listed,
            self._options.split_bytes,
            spec.reducers,
            spec.cuts,
            self._sized_for,
            keys["reduce"],
        )

    def record(self, spec: JobSpec) -> None:
        add_plan(self.folder, self.plan_of(spec))

    def explain(self, spec: JobSpec) -> str:
        """Why the tasks that are not in the cache are not."""
        return explain(self.plan_of(spec), [input.file.name for input in spec.files], self._plans)

    def restore_stage(self, spec: JobSpec) -> RestoreStage | None:
        """None unless every task is in the cache, and all the reducers read just these maps' outputs."""
        found: dict[TaskKind, list[TaskRecord]] = {}
        kinds: tuple[TaskKind, ...] = "reduce", "map"
        for kind in kinds:
            tasks, read = range(spec.task_count(kind)), partial(self._first_record, spec, kind)
            if tasks and not read(tasks[-1]):
                return None
            found[kind] = [record for record in self.folder.backend.for_each(read, tasks) if record]
            if len(found[kind]) < len(tasks):
                return None
        digests = {"map": "", "reduce": combined_digest(record.report.digest for record in found["map"])}
        writers, counters, stats = [], Counter[str](), Counter[str]()
        for kind in reversed(kinds):
            for index, record in enumerate(found[kind]):
                is_first = spec.is_first_writer(kind, index)
                if not record.suits(index, is_first, digests[kind], spec.skip_bad_records):
                    return None
                counters.update(record.report.counters)
                stats.update(record.report.stats)
                if written_by(record.report.commit_message):
                    writers.append(
                        CachedWriter(kind, index, len(found[kind]), record.name, record.written, is_first)
                    )
        if stats["skipped_records"] > spec.skip_bad_records:
            return None
        for kind, records in found.items():
            stats[f"{kind}_tasks"] = stats[f"cached_{kind}s"] = len(records)
        totals: Counters = dict(counters)
        return RestoreStage(writers, Totals([], totals, dict(stats)))

    def _code_versions(self) -> dict[str, list[str]]:
        """Only the last run on these files is trusted, with those that it trusted: older code may be any."""
        maps, reduces = self._dependencies.maps.code, self._dependencies.reduces.code
        codes = {"map": [_digest(maps)], "reduce": [digest_of(_digest(maps), _digest(reduces))]}
        ours, files = self._maps.settings.items(), {*self._files, *self._stems}
        runs = (p for p in self._plans if p.maps.settings.items() >= ours and files & p.identities())
        last = next(runs, None) if self._options.trust_cache else None
        if last and set(last.class_ids) <= set(self._dependencies.class_ids):
            return {
                k: list(dict.fromkeys(own + last.codes[k]))[: 1 + MAX_TRUSTED] for k, own in codes.items()
            }
        return codes

    def _has_our_maps(self, plan: Plan) -> bool:
        return (
            plan.maps.settings == self._maps.settings
            and plan.split_size == self._options.split_bytes
            and not set(plan.codes["map"]).isdisjoint(self._codes["map"])
        )

    def _is_reasonable(self, plan: Plan, spec: JobSpec, shared: int) -> bool:
        """Whether to keep its reducers and key ranges. `shared` is the size of the files that both have."""
        if (self._program.job.reducers or self._options.reducers) and plan.reducers != spec.reducers:
            return False
        if self._sized_for <= LEEWAY * min(shared, plan.sized_for + 1):
            return True
        is_near = max(plan.reducers, spec.reducers) <= LEEWAY * min(plan.reducers, spec.reducers)
        return is_near and plan.key_cuts is None

    def _kept_cuts(self, best: Plan, plans: list[Plan], spec: JobSpec) -> list[cuts.Placed]:
        """The earlier cuts of which some task is still in the cache."""

        def has_entry(placed: cuts.Placed) -> bool:
            names = (entry_name(code, key) for key in placed[1].keys for code in self._codes["map"])
            return any(map(self._exists, names))

        alike = [plan for plan in plans if (plan.reducers, plan.key_cuts) == (best.reducers, best.key_cuts)]
        earlier = {c.stem or c.files[0]: c for plan in reversed(alike) for c in plan.cuts if c.files}
        matched = list(cuts.matching(self._files, self._stems, earlier))
        kept = compress(matched, self.folder.backend.for_each(has_entry, matched))
        return list(cuts.after_appends(kept, spec, self._program, self._storage))

    def _find(self, name: str) -> bool:
        try:
            return self.folder.find(name) is not None
        except UNUSABLE:
            return False

    def _first_record(self, spec: JobSpec, kind: str, index: int) -> TaskRecord | None:
        assert spec.cache
        return next(filter(None, map(self.folder.record, spec.cache.entries(kind, index))), None)

    def _split(self, spec: JobSpec, split: list[Piece]) -> list[tuple[object, ...]]:
        return [
            (
                file_fingerprint(self._stems[piece.file], self._cut_at[piece])
                if piece in self._cut_at
                else self._files[piece.file],
                piece.start,
                piece.end,
                spec.record_limits.get(piece),
                spec.record_ranges.get(piece),
                spec.files[piece.file].damage
                and (spec.files[piece.file].damage, spec.first_piece_of(piece.file)[1:]),
            )
            for piece in split
        ]


def _digest(fingerprints: dict[str, str]) -> str:
    return digest_of(sorted(fingerprints.items()))
