"""Parsing a Hadoop Streaming command line."""

import re
from collections import defaultdict
from collections.abc import Iterator

from aiomr.errors import UsageError
from aiomr.storage import StorageContext, expand
from aiomr.streaming.files import local_path

_SWITCHES = {"background", "debug", "h", "help", "info", "lazyOutput", "q", "quiet", "v", "verbose"}
_LISTS = {"cacheArchive", "cacheFile", "file", "input"}  # these take every word up to the next option
_REPEATABLE = {"D", "archives", "cmdenv", "conf", "files", "jobconf", "libjars"}
_SINGLE = {
    *("combiner", "inputformat", "inputreader", "io", "mapdebug", "mapper", "numReduceTasks", "output"),
    *("outputformat", "partitioner", "reducedebug", "reducer", "fs", "jt"),
}
_OPTIONS = _SWITCHES | _LISTS | _REPEATABLE | _SINGLE


class Arguments:
    def __init__(self, words: list[str]) -> None:
        self._values: dict[str, list[str]] = defaultdict(list)
        for option, value in _options(words):
            if option in _SINGLE and self._values[option] not in ([], [value]):
                raise UsageError(f"-{option} is given twice.", "Leave one out.")
            self._values[option].append(value)

    def has(self, *options: str) -> bool:
        return bool(self.all(*options))

    def one(self, option: str) -> str | None:
        return next(iter(self._values[option]), None)

    def all(self, *options: str) -> list[str]:
        return [value for option in options for value in self._values[option]]

    def listed(self, *options: str) -> list[str]:
        return [item for value in self.all(*options) for item in value.split(",") if item]

    def assignments(self, *options: str) -> list[tuple[str, str]]:
        pairs = []
        for option in options:
            for text in self.all(option):
                name, equals, value = text.partition("=")
                if not name or not equals:
                    raise UsageError(f"-{option} cannot take {text!r:.80}.", "Write NAME=VALUE.")
                pairs.append((name, value))
        return pairs

    def settings(self) -> list[tuple[str, str]]:
        """Later ones win."""
        from_files = [pair for path in self.all("conf") for pair in _read_configuration(path)]
        return from_files + self.assignments("D", "jobconf")

    def inputs(self, storage: StorageContext) -> list[str]:
        """Commas divide paths, except in {a,b}, which stands for those of its choices that exist."""
        found = []
        for value in self.all("input"):
            whole = "," not in value or _is_literal(value, storage)
            for path in [value] if whole else filter(None, re.split(r",(?![^{]*\})", value)):
                choices = [] if "{" not in path or _is_literal(path, storage) else _choices(path)
                found += [choice for choice in choices if choice and _exists(choice, storage)] or [path]
        return [local_path(path) for path in found]


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    listing, remaining = None, iter(words)
    for word in remaining:
        if listing and (word == "-" or not word.startswith("-")):
            yield listing, word
            continue
        option, listing = word.lstrip("-") if word.startswith("-") else "", None
        if word.startswith("-D") and word != "-D":
            yield "D", word[2:]
        elif option not in _OPTIONS:
            raise UsageError(
                f"{word!r:.80} is not an option of `aiomr streaming`.",
                "Put quotes around a command that has arguments. `aiomr streaming -help` lists the options.",
            )
        elif option in _SWITCHES:
            yield option, ""
        elif (value := next(remaining, None)) is None or (value[:1] == "-" and value[1:] in _OPTIONS):
            raise UsageError(f"{word} needs a value.", "`aiomr streaming -help` lists the options.")
        else:
            yield option, value
            listing = option if option in _LISTS else None


def _choices(path: str) -> list[str]:
    if not (match := re.search(r"\{([^{}]*)\}", path)):
        return [path]
    before, after = path[: match.start()], path[match.end() :]
    return [whole for choice in match[1].split(",") for whole in _choices(before + choice + after)]


def _exists(path: str, storage: StorageContext) -> bool:
    """Raises if something is there that cannot be read, since leaving it out would change the result."""
    return bool(expand(local_path(path), storage=storage, missing_ok=True))


def _is_literal(path: str, storage: StorageContext) -> bool:
    """Whether its commas and braces are part of a name. If they are not, it may not even be a valid path."""
    try:
        return _exists(path, storage)
    except UsageError:
        return False


def _read_configuration(path: str) -> list[tuple[str, str]]:
    from xml.etree import ElementTree

    try:
        properties = ElementTree.parse(path).iter("property")
    except (OSError, ElementTree.ParseError) as error:
        raise UsageError(f"Cannot read -conf {path}: {error}.", "Give a Hadoop XML configuration.") from None
    return [(item.findtext("name", "").strip(), item.findtext("value", "")) for item in properties]
