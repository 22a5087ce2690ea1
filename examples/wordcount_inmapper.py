"""Word count with *in-mapper combining*, written by hand.

The map task counts in a dict of its own and yields the counts at its end. A dict of every word may not fit in
memory, so it is also flushed whenever it holds `limit` words.

    aiomr submit examples/wordcount_inmapper.py [INPUT...] [-p limit=100000]
"""

from collections import Counter

from words import words

from aiomr import Job, Sum


class InMapperWordCount(Job):
    inputs = "data/harbour.txt"
    limit: int = 100_000
    reduce = Sum

    def map_setup(self):
        self.counts = Counter()

    def map(self, offset, line):
        self.counts.update(words(line))
        if len(self.counts) >= self.limit:
            yield from self.flush()

    def map_cleanup(self):
        yield from self.flush()

    def flush(self):
        yield from self.counts.items()
        self.counts.clear()
