"""The examples' rule for words. Jobs import it, and `submit` ships it to the workers with them."""

import re

_WORD = re.compile(r"[a-z](?:\S*[a-z])?")


def words(line):
    """Split on white space, lower the case, and strip all but a-z from both ends of each word."""
    return _WORD.findall(line.lower())


def neighbourhoods(line, window):
    """Each word, with the words at most `window` places from it. A window of None is the whole line."""
    found = words(line)
    reach = len(found) if window is None else window
    for at, word in enumerate(found):
        yield word, found[max(at - reach, 0) : at] + found[at + 1 : at + 1 + reach]
