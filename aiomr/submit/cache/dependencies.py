"""All that a job's tasks depend on: its definition, side data, modules, packages, settings and inputs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from aiomr.job import Job
from aiomr.storage import StorageContext
from aiomr.submit.bundle.writer import BundleWriter
from aiomr.submit.cache import environment
from aiomr.submit.cache.class_ids import assign_ids, id_of
from aiomr.submit.cache.file_versions import file_versions, path_versions
from aiomr.submit.cache.fingerprint import digest_of
from aiomr.submit.cache.job_definition import Fingerprints, JobDefinition, Reach, fingerprinter_for
from aiomr.submit.inputs import ResolvedInput
from aiomr.tasks.cache_entries import FORMAT
from aiomr.tasks.hooks import hooks_of
from aiomr.tasks.spec import Program
from aiomr.version import PYTHON, VERSION


class Dependencies(NamedTuple):
    maps: Fingerprints
    reduces: Fingerprints  # besides all that the maps depend on
    class_ids: list[str]  # of the classes that stored values may belong to
    stems: list[str]  # a fingerprint of each input file and its format, which an append leaves as it is


class DependencyFinder:
    """Its steps go between those that prepare a job. If one fails, `obstacle` says why.

    The job's classes need their ids before anything is pickled, and its side data is known only afterwards.
    """

    def __init__(self, job: Job, storage: StorageContext) -> None:
        self.obstacle = ""
        self._job = job
        self._storage = storage
        self._modules: set[str] = set()
        with self._explaining():
            self._before = JobDefinition(job)
            self._assign_ids(self._before.classes)

    def name_classes_of(self, inputs: list[ResolvedInput]) -> None:
        if not self.obstacle:
            with self._explaining():
                (fingerprinter := fingerprinter_for(self._job)).of([input.format for input in inputs])
                self._assign_ids(dict.fromkeys([*self._before.classes, *fingerprinter.classes]))

    def find(
        self,
        program: Program,
        inputs: list[ResolvedInput],
        writer: BundleWriter,
        is_inline: bool,
        packages: Sequence[str],
    ) -> Dependencies | None:
        """`writer` has pickled the program."""
        if self.obstacle:
            return None
        self._writer, (origins, sources) = writer, writer.modules
        with self._explaining():
            modules = {
                name: environment.module_file(data, name.endswith(".py")) for name, data in sources.items()
            }
            definition = self._unchanged_definition(
                {name for file in modules.values() for name in file.names}
            )
            maps, reduces = (self._completed(reach) for reach in (definition.maps, definition.reduces))
            formats = {key: self._of(f) for key, f in {id(i.format): i.format for i in inputs}.items()}
            maps.settings |= self._settings(program)
            is_map_only = not hooks_of(self._job).reduce
            output_format = self._of(program.output_format, reaches_maps=is_map_only)
            (maps if is_map_only else reduces).settings["the output format"] = output_format
            maps.code |= {f"the module {name}": file.digest for name, file in modules.items()}
            for function, (module, name, value) in writer.pickler.module_changes:
                maps.code[f"the global {module}.{name}"] = self._of((function, value))
            for label, digest in environment.imported_state(origins, writer.pickler.modules, is_inline):
                maps.code[label] = digest_of(maps.code.get(label), digest)
            self._modules |= definition.maps.modules | writer.indirect_imports
            for kind, names in (maps, self._modules), (reduces, writer.pickler.modules):
                versions = environment.package_versions(names)
                kind.code |= {f"the package {name}": digest_of(version) for name, version in versions.items()}
            for package in packages:
                label = f"the package {package.split()[0]}"
                maps.code[label] = digest_of(maps.code.get(label), package)
            stems = [
                digest_of(version, formats[id(input.format)], input.name)
                for input in inputs
                for version in file_versions(input, self._storage)
            ]
            return Dependencies(maps, reduces, _ids(definition.classes), stems)
        return None

    def _unchanged_definition(self, names: set[str]) -> JobDefinition:
        before, now = self._before, JobDefinition(self._job)
        maps_differ = now.maps.fingerprints != before.maps.fingerprints
        if maps_differ or now.reduces.fingerprints != before.reduces.fingerprints:
            raise ValueError("something that it refers to changed while it was being sent")
        return JobDefinition(self._job, names) if names else now

    def _completed(self, reach: Reach) -> Fingerprints:
        fingerprints = reach.fingerprints
        fingerprints.code["the identity of a class"] = digest_of(_ids(reach.classes))
        for owner, obj in reach.side_data:
            if id(obj) in self._writer.side_data:  # a default that has been overridden is not shipped
                label = f"the side data of {owner.removeprefix('the code of ').removeprefix('the value of ')}"
                fingerprints.settings[label] = digest_of(
                    fingerprints.settings.get(label), self._side_data(obj)
                )
        return fingerprints

    def _settings(self, program: Program) -> dict[str, str]:
        pickler = self._writer.pickler
        lines = pickler.all_source_lines()
        settings: dict[str, str] = {}
        for label, value in environment.process_settings(lines, pickler.can_send, pickler.modules):
            settings[label] = digest_of(settings.get(label), self._of(value))
        return settings | {
            "the release of aiomr": digest_of(VERSION, FORMAT),
            "the version of Python": digest_of(PYTHON),
            "the kind of its hooks": digest_of(tuple(hooks_of(self._job))),
            "side_outputs": self._of(sorted(program.side_outputs.items())),
        }

    def _of(self, value: Any, reaches_maps: bool = True) -> str:
        """The fingerprint of something that is not an attribute of the job."""
        fingerprinter = fingerprinter_for(self._job)
        digest = fingerprinter.of(value)
        self._modules.update(fingerprinter.modules if reaches_maps else ())
        shipped = [
            self._side_data(obj) for obj in fingerprinter.side_data if id(obj) in self._writer.side_data
        ]
        return digest_of(digest, _ids(fingerprinter.classes), shipped)

    def _side_data(self, obj: Any) -> Any:
        shipped = self._writer.side_data[id(obj)]
        if isinstance(shipped, ResolvedInput):
            sizes = [file.size for file in shipped.files]
            return file_versions(shipped, self._storage), sizes, self._of(shipped.format), shipped.name
        return path_versions(shipped)

    def _assign_ids(self, classes: Iterable[type]) -> None:
        assign_ids(_without_jobs(classes), lambda value: fingerprinter_for(self._job).of(value))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # pickling can raise anything
            self.obstacle = f"it cannot be fingerprinted: {error}"


def _ids(classes: Iterable[type]) -> list[str]:
    return [id_of(cls) for cls in _without_jobs(classes)]


def _without_jobs(classes: Iterable[type]) -> list[type]:
    return [cls for cls in classes if not issubclass(cls, Job)]
