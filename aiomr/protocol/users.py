"""Who a client or a job is, for the store's permissions. Nothing checks the claim but the cluster's key."""

import grp
import os
import pwd
from contextlib import suppress
from functools import cache

from msgspec import Struct

from aiomr.errors import UsageError

VARIABLE = "AIOMR_USER"
MAX_NAME = 255  # characters of a user's or a group's name


class User(Struct, frozen=True, array_like=True):
    name: str
    groups: tuple[str, ...] = ()  # the primary one first

    def as_variable(self) -> str:
        return f"{self.name}:{','.join(self.groups)}"


def current_user() -> User:
    """The one that AIOMR_USER gives as NAME or NAME:GROUP,GROUP, or else this process's login."""
    return _user(os.environ.get(VARIABLE, ""))


def is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME and text.isprintable() and text == text.strip() and ":" not in text


@cache
def _user(setting: str) -> User:
    if not setting:
        return User(_login_name(), _group_names([os.getegid(), *os.getgroups()]))
    name, has_groups, listed = setting.partition(":")
    groups = tuple(listed.split(",")) if listed else ()
    if not all(map(is_name, (name, *groups))):
        raise UsageError(f"{VARIABLE} cannot be {setting!r:.80}.", "Give NAME, or NAME:GROUP,GROUP.")
    if not has_groups:
        with suppress(KeyError):  # this machine has no such account
            groups = _group_names(os.getgrouplist(name, pwd.getpwnam(name).pw_gid))
    return User(name, groups)


def _login_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # as in many containers
        return str(os.geteuid())


def _group_names(ids: list[int]) -> tuple[str, ...]:
    def name(id: int) -> str:
        try:
            return grp.getgrgid(id).gr_name
        except KeyError:
            return str(id)

    return tuple(dict.fromkeys(map(name, ids)))
