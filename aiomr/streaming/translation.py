"""Translating a Hadoop Streaming command line into a job."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from aiomr.errors import UsageError
from aiomr.folds import Identity
from aiomr.job import Job
from aiomr.storage import expand, is_stream
from aiomr.storage.context import DEFAULT_STORAGE, StorageContext
from aiomr.streaming.arguments import Arguments
from aiomr.streaming.fields import Span
from aiomr.streaming.files import local_path, stage
from aiomr.streaming.job import (
    Cut,
    Stage,
    Streaming,
    StreamingCombined,
    StreamingMap,
    StreamingOffsets,
    StreamingPlan,
)
from aiomr.streaming.keyfields import KeyFields, hash_partition, parse_spans
from aiomr.streaming.script import Command, split_command
from aiomr.streaming.settings import Settings

_DEFAULT_NAME = "streamjob"
_DEFAULT_MAPS = 2
_BLOCK_SIZE = 128 << 20
_NO_TIMEOUT = 365 * 24 * 3600.0
_JAVA_CLASS = re.compile(r"([a-z_]\w*\.){2,}[A-Z][\w$]*")
_IGNORED_OPTIONS = "debug", "jt", "lazyOutput", "libjars", "mapdebug", "reducedebug"
_FIELD_SEPARATOR = "mapreduce.map.output.key.field.separator"


class Translation(NamedTuple):
    job: Job
    inputs: list[str]
    output: str | None
    speculation: bool
    timeout: float
    split_size: int | None  # if a setting decides where a mapper starts and ends
    ignored: list[str]  # the options and settings that have no effect here


def translate(
    arguments: Arguments,
    directory: Path,
    timeout: float | None,
    default: float,
    storage: StorageContext = DEFAULT_STORAGE,
) -> Translation:
    """`directory` takes the files to ship. `timeout`, else Hadoop's setting, else `default`, holds."""
    _refuse_unsupported(arguments)
    settings = Settings(arguments.settings())
    milliseconds = settings.number("mapreduce.task.timeout", round(default * 1000))
    timeout = timeout or milliseconds / 1000 or _NO_TIMEOUT
    speculation = all([settings.flag(f"mapreduce.{kind}.speculative", True) for kind in ("map", "reduce")])  # noqa: C419
    inputs, output = arguments.inputs(storage), arguments.one("output")
    name = settings.values["mapreduce.job.name"] = settings.text("mapreduce.job.name", _DEFAULT_NAME)
    files = arguments.all("file") + arguments.listed("files", "cacheFile")
    shipped = stage(directory, files, arguments.listed("archives", "cacheArchive"), storage)
    reducers = _reducers(arguments, settings)
    plan = _plan(arguments, settings, shipped, timeout)
    split_size = _split_size(settings, inputs, storage)
    ignored = settings.ignored() + [f"-{option}" for option in _IGNORED_OPTIONS if arguments.has(option)]
    job = _named(_job(plan, reducers, directory), name)
    return Translation(job, inputs, output and local_path(output), speculation, timeout, split_size, ignored)


def _refuse_unsupported(arguments: Arguments) -> None:
    if not arguments.has("input"):
        raise UsageError("There is no -input.", "`aiomr streaming -help` lists the options.")
    for option, harmless in ("inputreader", ()), ("io", ("text",)), ("fs", ("local", "file:///")):
        if arguments.one(option) not in (None, *harmless):
            raise UsageError(
                f"-{option} {arguments.one(option)} would change the result, and aiomr does not have it.",
                "Scripts read and write lines, and a path that is not local is a whole URL.",
            )
    _hadoop_class(arguments.one("outputformat"), "-outputformat", "TextOutputFormat")


def _hadoop_class(name: str | None, option: str, *known: str) -> str:
    """Which of the known classes it is. The first is the default."""
    simple = re.sub(r"^org\.apache\.hadoop\.[a-z.]+", "", (name or known[0]).strip())
    if simple not in known:
        raise UsageError(f"Cannot use {option} {name}: aiomr runs no Java.", f"It has {' and '.join(known)}.")
    return simple


def _reducers(arguments: Arguments, settings: Settings) -> int:
    reducers = settings.number("mapreduce.job.reduces", 1)
    if (given := arguments.one("numReduceTasks")) is not None:
        if not re.fullmatch("[0-9]{1,18}", given):
            raise UsageError(f"-numReduceTasks cannot be {given!r:.80}.", "Give a whole number, 0 or more.")
        reducers = int(given)
    return 0 if arguments.one("reducer") == "NONE" else reducers


def _split_size(settings: Settings, inputs: list[str], storage: StorageContext) -> int | None:
    """As in Hadoop: the input's size over the number of maps, at most a block, and at least the minimum."""
    least = settings.number("mapreduce.input.fileinputformat.split.minsize", 1)
    maps = settings.number("mapreduce.job.maps", 0)
    if least <= 1 and not maps:
        return None
    total = sum(
        file.size for input in inputs if not is_stream(input) for file in expand(input, storage=storage)
    )
    return max(least, min(-(-total // (maps or _DEFAULT_MAPS)) or _BLOCK_SIZE, _BLOCK_SIZE))


def _plan(arguments: Arguments, settings: Settings, shipped: dict[str, str], timeout: float) -> StreamingPlan:
    def stage_of(role: str, phase: str) -> Stage:
        cut = Cut(
            settings.separator(f"stream.{phase}.output.field.separator"),
            settings.number(f"stream.num.{phase}.output.key.fields", 1, least=1),
        )
        joiner = settings.separator(f"stream.{phase}.input.field.separator", may_be_empty=True)
        return Stage(_command(role, arguments.one(role), shipped), joiner, cut)

    mapper, input_cut = stage_of("mapper", "map"), _input_cut(arguments, settings)
    if input_cut and not mapper.command:
        mapper = Stage(None, mapper.joiner, input_cut)
    paths = {
        "mapreduce.input.fileinputformat.inputdir": ",".join(arguments.all("input"))[:20_000],
        "mapreduce.output.fileoutputformat.outputdir": arguments.one("output") or "",
    }
    return StreamingPlan(
        mapper=mapper,
        combiner=stage_of("combiner", "reduce"),
        reducer=stage_of("reducer", "reduce"),
        input_cut=input_cut,
        output_joiner=settings.separator("mapreduce.output.textoutputformat.separator", may_be_empty=True),
        partitioner=_partitioner(arguments, settings),
        comparator=_comparator(settings),
        settings=settings.values | paths,
        variables=dict(arguments.assignments("cmdenv")),
        home=os.getcwd(),
        reporter_prefix=os.fsencode(settings.text("stream.stderr.reporter.prefix", "reporter:")),
        timeout=timeout,
        exit_matters=settings.flag("stream.non.zero.exit.is.failure", True),
    )


def _input_cut(arguments: Arguments, settings: Settings) -> Cut | None:
    known = "TextInputFormat", "KeyValueTextInputFormat"
    if _hadoop_class(arguments.one("inputformat"), "-inputformat", *known) == known[0]:
        return None
    return Cut(settings.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator")[:1], 1)


def _partitioner(arguments: Arguments, settings: Settings) -> Callable[[bytes, int], int]:
    name, known = settings.text("mapred.partitioner.class"), ("HashPartitioner", "KeyFieldBasedPartitioner")
    if _hadoop_class(arguments.one("partitioner") or name, "the partitioner", *known) == known[0]:
        return hash_partition
    if "num.key.fields.for.partition" in settings.values:
        fields = settings.number("num.key.fields.for.partition", 0)
        spans = [Span(last_field=fields)] if fields else []
    else:
        spans = _spans(settings, "mapreduce.partition.keypartitioner.options")
    return KeyFields(spans, settings.separator(_FIELD_SEPARATOR)).partition


def _comparator(settings: Settings) -> KeyFields | None:
    if not (name := settings.text("mapreduce.job.output.key.comparator.class")):
        return None
    _hadoop_class(name, "the comparator", "KeyFieldBasedComparator")
    spans = _spans(settings, "mapreduce.partition.keycomparator.options")
    return KeyFields(spans, settings.separator(_FIELD_SEPARATOR)) if spans else None


def _spans(settings: Settings, name: str) -> list[Span]:
    return parse_spans(settings.text(name), name)


def _command(role: str, text: str | None, shipped: dict[str, str]) -> Command | None:
    """None passes pairs on."""
    if text is None or (role, text) == ("reducer", "NONE"):
        return None
    if not (words := split_command(text)):
        raise UsageError(f"-{role} is empty.", "Give a command, or leave the option out.")
    if role == "reducer" and text.lower() == "aggregate":
        raise UsageError("Cannot use -reducer aggregate: aiomr runs no Java.", "Add the values in a script.")
    if _JAVA_CLASS.fullmatch(text) and text not in shipped:
        _hadoop_class(text, f"-{role}", "IdentityMapper" if role == "mapper" else "IdentityReducer")
        return None
    for name, path in shipped.items():
        if "/" in words[0] and os.path.realpath(words[0]) == os.path.realpath(path):
            words[0] = f"./{name}"
    unshipped = [
        word
        for word in words
        if not os.path.isabs(word) and os.path.isfile(word) and Path(word).parts[0] not in shipped
    ]
    hint = f"It runs in a directory of its own. Ship {unshipped[0]} with -file." if unshipped else ""
    if words[0] in unshipped and ("/" in words[0] or not shutil.which(words[0])):
        raise UsageError(f"The {role} {words[0]} would not reach the tasks.", hint)
    if os.path.normpath(words[0]) in shipped:
        _refuse_crlf(shipped[os.path.normpath(words[0])])
    return Command(role, words, hint)


def _refuse_crlf(path: str) -> None:
    if os.path.isfile(path):
        with open(path, "rb") as script:
            if re.match(rb"#!.*\r\n", script.read(1024)):
                raise UsageError(
                    f"The #! line of {path} ends in CRLF, so it names no program.",
                    "Save the script with Unix line endings, or name its interpreter in the command.",
                )


def _job(plan: StreamingPlan, reducers: int, shipped: Path) -> Job:
    job: Job
    is_plain = plan.partitioner is hash_partition and not plan.comparator
    is_reduced = plan.reducer.command or plan.combiner.command or not is_plain
    if not plan.mapper.command and not plan.input_cut and not (reducers and is_reduced):
        job = StreamingOffsets(joiner=os.fsdecode(plan.output_joiner))
        if reducers:
            job.reduce, job.partition = Identity, StreamingOffsets.by_offset
    elif not reducers:
        job = StreamingMap(plan=plan, shipped=shipped)
    else:
        job = (StreamingCombined if plan.combiner.command else Streaming)(plan=plan, shipped=shipped)
    if reducers == 1:
        job.partition = None
    job.reducers = reducers or None
    return job


def _named(job: Job, name: str) -> Job:
    """Everywhere else a job goes by the name of its class."""
    printable = "".join(character if character.isprintable() else " " for character in name[:100])
    job.__class__ = type(printable.strip() or _DEFAULT_NAME, (type(job),), {"__module__": __name__})
    return job
