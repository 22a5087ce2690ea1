"""The examples' rule for words. Jobs import it, and `submit` ships it to the workers with them."""

import re

_WORD = re.compile(r"[a-z](?:\S*[a-z])?")


def words(line):
    """Split on white space, lower the case, and strip all but a-z from both ends of each word."""
    return _WORD.findall(line.lower())
