"""The owner, group and mode of a file or a directory, and how `chmod` spells a change of mode."""

import re
import stat
from typing import Annotated

from msgspec import Meta, Struct

from aiomr.errors import UsageError
from aiomr.protocol.users import User

READ, WRITE, EXECUTE = 4, 2, 1
STICKY = 0o1000
ALL_BITS = STICKY | 0o777

Mode = Annotated[int, Meta(ge=0, le=ALL_BITS)]

_CLAUSE = re.compile(r"([ugoa]*)((?:[-+=][rwxXt]*)+)")
_CLASSES = {"u": 0o700, "g": 0o070, "o": STICKY | 0o007, "a": ALL_BITS}
_RIGHTS = {"r": 0o444, "w": 0o222, "x": 0o111, "X": 0o111, "t": STICKY}


class Access(Struct, frozen=True, gc=False):
    mode: Mode
    owner: str = ""  # empty for the coordinator's user, whoever that is
    group: str = ""  # empty for none

    def rights_of(self, user: User) -> int:
        """As in POSIX, only the first class that the user belongs to counts."""
        shift = 6 if user.name == self.owner else 3 if self.group in user.groups else 0
        return self.mode >> shift & 7

    def passed_on(self, user: User, is_directory: bool) -> "Access":
        """The access of what the user makes inside this directory, or in place of this file or directory."""
        mode = self.mode & 0o777 | 0o700 if is_directory else self.mode & 0o666 | 0o600
        return Access(mode, user.name, self.group or next(iter(user.groups), ""))

    def mode_text(self, is_directory: bool) -> str:
        return stat.filemode(self.mode | (stat.S_IFDIR if is_directory else stat.S_IFREG))


OPEN_DIRECTORY, OPEN_FILE = Access(0o777), Access(0o666)


class ModeChange(Struct, frozen=True):
    """The bits that go, and those that are then set."""

    cleared: Mode = 0
    on_files: Mode = 0
    on_directories: Mode = 0

    def applied(self, mode: int, is_directory: bool) -> int:
        return mode & ~self.cleared | (self.on_directories if is_directory else self.on_files)


def parse_mode(text: str) -> ModeChange:
    """From an octal mode, or from clauses such as `u+w,go=rX`. `X` is `x` for directories alone."""
    if re.fullmatch(r"0?[01]?[0-7]{3}", text):
        return ModeChange(ALL_BITS, int(text, 8), int(text, 8))
    cleared = on_files = on_directories = 0
    for clause in text.split(","):
        if not (match := _CLAUSE.fullmatch(clause)):
            raise UsageError(
                f"{text!r:.80} is not a mode.",
                "Give three octal digits such as 750, after a 1 for the sticky bit, or letters such as go-w.",
            )
        classes = _bits(match[1] or "a", _CLASSES)
        for operator, letters in re.findall(r"([-+=])(\w*)", match[2]):
            named = classes & _bits(letters, _RIGHTS)
            gone = {"+": 0, "-": named, "=": classes}[operator]
            cleared, on_files, on_directories = cleared | gone, on_files & ~gone, on_directories & ~gone
            if operator != "-":
                on_files |= classes & _bits(letters.replace("X", ""), _RIGHTS)
                on_directories |= named
    return ModeChange(cleared, on_files, on_directories)


def _bits(letters: str, meanings: dict[str, int]) -> int:
    bits = 0
    for letter in letters:
        bits |= meanings[letter]
    return bits
