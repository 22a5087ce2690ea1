"""How often two words occur near each other, with *pairs*: one key for each cell of the matrix.

Nothing large is ever held in memory, but there are many keys to sort, and few repeats for the combiner.

    aiomr submit examples/cooccur_pairs.py [INPUT...] [-p window=2]      (window=none is the whole line)
"""

from words import neighbourhoods

from aiomr import Job, Sum


class Pairs(Job):
    inputs = "data/harbour.txt"
    window: int | None = 2
    combine = reduce = Sum

    def map(self, offset, line):
        for word, neighbours in neighbourhoods(line, self.window):
            for neighbour in neighbours:
                yield (word, neighbour), 1
