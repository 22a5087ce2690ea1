"""Makes small jobs from a seed, edits them at random, and compares each cached run with an uncached one.

Every knob below shows in the job's result, so an edit that the cache overlooked would give a stale answer.
"""

import decimal
import gzip
import importlib
import linecache
import os
import random
import shutil
import sys
from collections import Counter
from pathlib import Path

import aiomr
from aiomr.submit.job_file import run_file

# Each is a definition with a value V, and an expression that depends on it. Equal values differ in type too.
KNOBS = {
    "constant": ("", "V"),
    "global": ("GLOBAL = V", "GLOBAL"),
    "nested global": ("NESTED = {'a': [(V,)]}", "NESTED['a'][0]"),
    "set": ("WORDS = {'x', 'y', 'z', (V,)}", "sorted(map(repr, WORDS))"),
    "dict order": (
        "ORDER = dict.fromkeys(sorted('abc', key=lambda c: repr(V).count(c) * 9 % 4))",
        "[*ORDER]",
    ),
    "default": ("def default(x=V):\n    return x", "default()"),
    "keyword default": ("def keyword(*, x=V):\n    return x", "keyword()"),
    "closure": ("def make(x):\n    return lambda: x\nclosure = make(V)", "closure()"),
    "helper": ("def inner():\n    return V\ndef outer():\n    return inner()", "outer()"),
    "recursion": ("def down(n):\n    return down(n - 1) if n else V", "down(2)"),
    "comprehension": ("IN_LOOP = V", "[IN_LOOP for _ in 'a']"),
    "function attribute": ("def tagged():\n    pass\ntagged.tag = V", "tagged.tag"),
    "docstring": ('def documented():\n    """ V """', "documented.__doc__"),
    "decorator": (
        "def adding(x):\n    return lambda f: functools.wraps(f)(lambda: (f(), x))\n"
        "@adding(V)\ndef decorated():\n    return 0",
        "decorated()",
    ),
    "lru_cache": ("@functools.cache\ndef cached():\n    return V", "cached()"),
    "partial": ("PARTIAL = functools.partial(repr, V)", "PARTIAL()"),
    "singledispatch": (
        "@functools.singledispatch\ndef generic(x):\n    return 0\ngeneric.register(int, lambda x: V)",
        "generic(1)",
    ),
    "pattern": ("PATTERN = re.compile(re.escape(repr(V)))", "PATTERN.pattern"),
    "imported name": ("from math import FUNCTION as borrowed", "borrowed(2.5)"),
    "instance": ("class Box:\n    pass\nBOX = Box()\nBOX.held = V", "BOX.held"),
    "slots": ("class Slot:\n    __slots__ = ('held',)\nSLOT = Slot()\nSLOT.held = V", "SLOT.held"),
    "method": ("class Tool:\n    def use(self):\n        return V\nBOUND = Tool().use", "BOUND()"),
    "property": ("class Gauge:\n    @property\n    def level(self):\n        return V", "Gauge().level"),
    "dataclass": ("@dataclasses.dataclass\nclass Config:\n    size: object = V", "Config().size"),
    "named tuple": ("class Point(typing.NamedTuple):\n    x: object = V", "Point().x"),
    "enum": ("class Colour(enum.Enum):\n    RED = (V,)\n    BLUE = 'blue'", "Colour.RED.value"),
    "cycle": ("CYCLE = [V]\nCYCLE.append(CYCLE)", "CYCLE[1][1][0]"),
    "sharing": ("ONE = []\nTWO = ONE if V else []", "ONE is TWO"),
    "array": ("ARRAY = array.array('b', repr(V).encode())", "ARRAY.tobytes()"),
    "defaultdict": ("TABLE = collections.defaultdict(lambda: V)", "TABLE.default_factory()"),
    "decimal": ("PRICE = decimal.Decimal(len(repr(V))) / 7", "PRICE / 3"),
    "seed": ("RANDOM = random.Random(repr(V))", "RANDOM.getstate()[1][1]"),
    "class attribute": ("", "self.attribute"),
    "job method": ("", "self.helper_method()"),
    "base class": ("", "self.inherited()"),
    "overridden method": ("", "self.overridden()"),
    "parameter": ("", "self.parameter"),
    "parameter default": ("", "self.defaulted"),
    "instance attribute": ("", "self.assigned"),
    "module function": ("", "helpers.function()"),
    "module constant": ("", "helpers.CONSTANT"),
    "module's module": ("", "helpers.deeper()"),
    "module's data": ("", "helpers.data()"),
    "module's base class": ("", "self.from_module()"),
    "module changed": ("helpers.SETTING = V", "helpers.SETTING"),
    "module registry": ("helpers.REGISTRY['a'] = V", "helpers.REGISTRY"),
    "late import": ("", "late_import()"),
    "side path": ("", "self.side_path.read_text()"),
    "side folder": ("", "sorted(path.name for path in self.side_folder.iterdir())"),
    "side input": ("", "list(self.side_input)"),
    "side pairs": ("", "list(self.side_pairs)"),
    "side order": ("", "(self.left.read_text(), self.right.read_text())"),
    "by name": ("LOOKED_UP = V", "globals()['LOOKED_UP']"),
    "method by name": ("", "getattr(self, 'unnamed')()"),
    "task index": ("", "self.task.index"),
    "input file": ("", "self.task.input_file"),
}
RARE = "by name", "method by name", "task index"  # each makes many other edits count
VALUES = [
    "0",
    "1",
    "1.0",
    "True",
    "False",
    "None",
    "-0.0",
    "0.0",
    "'1'",
    "b'1'",
    "''",
    "()",
    "(1,)",
    "'ab'",
    "2**70",
]
CHOICES = {
    "FUNCTION": ["floor", "ceil", "sqrt"],
    "input_format": ["Lines()", "Lines(encoding='latin-1')", "TSV()"],
    "output_format": [
        "TSV()",
        "JSONLines()",
        "Dataset(JSONLines(), compression='gzip')",
        "Dataset(TSV(), part_size='1MB')",
    ],
    "side_format": ["TSV()", "Dataset(JSONLines())"],
    "shuffle": ["pass", "group_by = 1", "sort_values = True", "total_order = True", "partition_by = 1"],
    "hook": ["map", "map", "map_batch"],
    "reduces": [True, True, True, False],
    "combine": ["None", "aiomr.Identity", "aiomr.Max"],
    "reducers": [None, 1, 2, 3],
    "split_size": [None, None, 40],
    "sample": [None, None, None, 5],
    "precision": [28, 28, 5],
    "is_named": [False, True],
}
HARMLESS = "comment", "moved lines", "nothing"
FILE_EDITS = "add", "remove", "rename", "rewrite", "rewrite in disguise", "swap", "append"

JOB = """\
{comment}
import array, collections, dataclasses, decimal, enum, functools, pathlib, random, re, typing
import aiomr
from aiomr import *
import {package} as helpers

{definitions}

def late_import():
    import {package}_late
    return {package}_late.VALUE

@dataclasses.dataclass(frozen=True)
class Seen:
    text: str

class Base(helpers.Mixin, Job):
    def inherited(self):
        return {base class}
    def overridden(self):
        return {overridden method}

class Edited(Base):
    parameter: object
    side_path: pathlib.Path
    side_folder: pathlib.Path
    side_input: Input
    side_pairs: Input
    left: pathlib.Path
    right: pathlib.Path
    input_format = {input_format}
    output_format = {output_format}
    side_outputs = {{"long": {side_format}}}
    combine = {combine}
    {shuffle}
{members}
"""
MEMBERS = [
    "    attribute = {class attribute}",
    "    defaulted: object = {parameter default}",
    "    def helper_method(self):\n        return {job method}",
    "    def overridden(self):\n        return super().overridden()",
    "    def unnamed(self):\n        return {method by name}",
    """\
    def pairs(self, line):  {comment}
        shown = repr(({in_map},))
        self.task.count(f"characters {{len(shown) % 7}}", len(line))
        if len(line) > 12:
            self.task.write("long", line, shown)
        for word in line.split():
            yield (word[0], word), {value}""",
]
MAP_HOOKS = {
    "map": "    def map(self, key, line):\n        yield from self.pairs(line)",
    "map_batch": "    def map_batch(self, rows):\n        return [p for _, v in rows for p in self.pairs(v)]",
}
REDUCE = """\
    def reduce(self, key, values):
        self.task.count("keys")
        values = [max(values)] if self.combine is aiomr.Max else list(values)
        assert all(type(value) in (str, Seen) for value in values)
        yield repr(key), repr((values, len(set(values)), {in_reduce}))"""
HELPERS = """\
{comment}
import pathlib
from . import deep
CONSTANT = {module constant}
SETTING = "unset"
REGISTRY = {{}}
def function():
    return {module function}
def deeper():
    return deep.VALUE
def data():
    return pathlib.Path(__file__).with_name("data.txt").read_text()
class Mixin:
    def from_module(self):
        return {module's base class}
"""


class Project:
    def __init__(self, directory, seed):
        self.random = random.Random(seed)
        self.directory, self.package = directory, f"helpers_{seed}"
        usual = [name for name in KNOBS if name not in RARE or self.random.random() < 0.15]
        self.random.shuffle(usual)
        self.in_map, self.in_reduce = usual[:14], usual[14:18]
        self.values = {name: self.random.choice(VALUES) for name in KNOBS}
        self.choices = {name: self.random.choice(options) for name, options in CHOICES.items()}
        self.comment, self.order, self.earlier = "#", 0, []
        (self.inputs).mkdir(parents=True)
        for _ in range(3):
            self.edit_files("add")

    @property
    def inputs(self):
        return self.directory / "in"

    def edit(self):
        """Returns the kind of edit, and its subject."""
        kind = self.random.choices(["knob", "choice", "file", "harmless", "undo"], [10, 3, 4, 2, 1])[0]
        state = dict(self.values), dict(self.choices)
        if kind == "undo" and self.earlier:
            (self.values, self.choices), subject = self.earlier.pop(), ""
            return kind, subject
        if kind == "knob":
            subject = self.random.choice(self.in_map + self.in_reduce)
            self.values[subject] = self.random.choice([v for v in VALUES if v != self.values[subject]])
        elif kind == "choice":
            subject = self.random.choice(list(CHOICES))
            self.choices[subject] = self.random.choice(CHOICES[subject])
        elif kind == "file":
            self.edit_files(subject := self.random.choice(FILE_EDITS))
        else:
            kind, subject = "harmless", self.random.choice(HARMLESS)
            self.comment += "\n#" * (subject == "comment")
            self.order += subject == "moved lines"
        self.earlier.append(state)
        return kind, subject

    def edit_files(self, how):
        files = sorted(self.inputs.iterdir())
        new = self.inputs / f"{self.random.randrange(10**6):06}"
        if how == "add" or len(files) < 2:
            is_compressed = self.random.random() < 0.3
            data = gzip.compress(self._text()) if is_compressed else self._text()
            new.with_suffix(".gz" if is_compressed else ".txt").write_bytes(data)
            return
        file, other = self.random.sample(files, 2)
        before = file.stat()
        if how == "remove":
            file.unlink()
        elif how == "rename":
            file.rename(new.with_suffix(file.suffix))
        elif how == "swap" and file.suffix == other.suffix:
            file.rename(new), other.rename(file), new.rename(other)
        elif how == "rewrite in disguise" and file.suffix == ".txt":
            file.write_bytes(file.read_bytes().swapcase())
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        else:
            with file.open("ab" if how == "append" else "wb") as target:
                target.write(gzip.compress(self._text()) if file.suffix == ".gz" else self._text())

    def _text(self):
        words = ["apple", "avocado", "bean", "beet", "corn", "date", "\xe9clair"]
        lines = (
            self.random.choices(words, k=self.random.randint(2, 4)) for _ in range(self.random.randint(0, 5))
        )
        return "".join(f"{first}\t{' '.join(rest)}\n" for first, *rest in lines).encode()

    def job(self):
        """Write the project as it stands, and load it as a new process would."""
        values, directory = self.values, self.directory
        self._write(f"{self.package}/__init__.py", HELPERS.format(comment=self.comment, **values))
        self._write(f"{self.package}/deep.py", "VALUE = " + values["module's module"])
        self._write(f"{self.package}/data.txt", values["module's data"])
        self._write(f"{self.package}_late.py", f"VALUE = {values['late import']}")
        for name in "side path", "side input":
            self._write(name, values[name])
        self._write("a", "a"), self._write("b", "b")
        member = f"folder/{VALUES.index(values['side folder'])}"
        if not (directory / member).exists():
            shutil.rmtree(directory / "folder", ignore_errors=True)
            self._write(member, "")
        self._write("job.py", self._source())
        self.unload()
        sides = {"left": directory / "a", "right": directory / "b"}
        if VALUES.index(values["side order"]) % 2:
            sides = {"right": directory / "a", "left": directory / "b"}
        job = run_file(directory / "job.py").Edited(
            parameter=eval(values["parameter"]),
            side_path=directory / "side path",
            side_folder=directory / "folder",
            side_input=aiomr.Input(directory / "side input"),
            side_pairs=aiomr.Input([(0, eval(values["side pairs"]))]),
            **sides,
        )
        job.assigned = eval(values["instance attribute"])
        return job

    def unload(self):
        for name in list(sys.modules):
            if name.startswith(self.package) or getattr(sys.modules[name], "Edited", None):
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry != str(self.directory)]
        importlib.invalidate_caches()
        linecache.clearcache()

    def _source(self):
        def filled(text, name):
            return text.replace("FUNCTION", choices["FUNCTION"]).replace("V", self.values[name])

        def shown(names):
            return ", ".join(KNOBS[n][1] if n != "constant" else self.values[n] for n in names)

        choices, shuffled = dict(self.choices), random.Random(self.order)
        members = [*MEMBERS, MAP_HOOKS[choices["hook"]], *[REDUCE] * choices["reduces"]]
        definitions = [filled(KNOBS[name][0], name) for name in self.in_map + self.in_reduce]
        if not set(RARE) & set(self.in_map + self.in_reduce):  # reflection can see their order
            shuffled.shuffle(members), shuffled.shuffle(definitions)
        if not choices["reduces"]:
            choices |= {"shuffle": "pass", "combine": "None"}
        if "sort" in choices["shuffle"]:
            choices["combine"] = "None"
        is_plain = choices["combine"] == "aiomr.Max" or "sort" in choices["shuffle"] or not choices["reduces"]
        fields = self.values | choices
        fields |= {"comment": self.comment, "package": self.package, "in_map": shown(self.in_map)}
        fields |= {"in_reduce": shown(self.in_reduce), "value": "shown" if is_plain else "Seen(shown)"}
        text = "\n".join(members).format(**fields)
        return JOB.format(**fields, definitions="\n".join(definitions), members=text)

    def _write(self, name, text):
        path = self.directory / name
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)


def _shown(result):
    """JSON Lines are read back under their offsets, which depend on how the parts are cut."""
    return [repr(value if isinstance(key, int) else (key, value)) for key, value in result]


async def outcome(client, project, **options):
    choices, job = project.choices, project.job()
    output = project.directory / "out" if choices["is_named"] else None
    with decimal.localcontext(prec=choices["precision"]):
        result = await client.run(
            job,
            project.inputs,
            output=output,
            overwrite=True,
            reducers=choices["reducers"] if choices["reduces"] else None,
            sample=choices["sample"],
            **options,
        )
    pairs = _shown(result)
    is_ordered = (
        "total_order" in choices["shuffle"] or not choices["reduces"] or result.stats["reduce_tasks"] == 1
    )
    answer = sorted(pairs), sorted(_shown(result.side("long"))), result.counters
    return answer, pairs if is_ordered else None, result.stats


async def run_edits(client, directory: Path, seed, edits, tally: Counter):
    """`tally` counts the edits, and how much was reused."""
    project, previous = Project(directory, seed), None
    sys.dont_write_bytecode, wrote_bytecode = True, sys.dont_write_bytecode
    try:
        for step in range(edits + 1):
            kind, subject = project.edit() if step else ("start", "")
            where = f"seed {seed}, step {step}: {kind} {subject}"
            # A job that reads its task's number depends on the splits, so both runs must have the same.
            uses_index = "task index" in project.in_map + project.in_reduce
            if uses_index:
                project.choices |= {"split_size": 40, "sample": None, "reducers": 1}
            size = project.choices["split_size"]
            cached, order, stats = await outcome(client, project, cache=directory / "cache", split_size=size)
            fresh_cache = directory / f"empty-{step}" if uses_index else False
            fresh, fresh_order, _ = await outcome(client, project, cache=fresh_cache, split_size=size)
            assert cached == fresh, where
            assert order is None or fresh_order is None or order == fresh_order, where
            maps_hit = stats["cached_maps"] == stats["map_tasks"]
            if kind == "harmless":
                assert maps_hit and stats["cached_reduces"] == stats["reduce_tasks"], where
            tally.update([kind, f"{kind} {subject}"], edits=bool(step))
            tally.update(
                {"changed answers": step and cached != previous, "cached maps": stats["cached_maps"]}
            )
            tally["maps"] += stats["map_tasks"]
            if kind == "knob" and subject in project.in_reduce and cached != previous:
                tally["reduce edits that kept the maps"] += maps_hit
            previous = cached
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        project.unload()
