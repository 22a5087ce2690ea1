"""Pointwise mutual information: how much more often two words share a line than chance would have it.

PMI(a, b) = log10(p(a, b) / (p(a) p(b))), where p is the share of all lines that hold the word, or both words.
A word counts once a line. The first job counts single words; its result is *side data* for the second, which
counts pairs. A row is a, b, their PMI and their number of lines, which is at least `threshold`.

    aiomr submit examples/pmi.py [INPUT...] [-p threshold=2]
"""

from itertools import permutations
from math import log10

from words import words

from aiomr import Job, Result, Sum


class LinesWithWord(Job):
    inputs = "data/harbour.txt"
    combine = reduce = Sum

    def map(self, offset, line):
        self.task.count("lines")
        for word in set(words(line)):
            yield word, 1


class PMI(Job):
    inputs = LinesWithWord.inputs
    counts: Result
    lines: int
    threshold: int
    combine = Sum

    def map(self, offset, line):
        for pair in permutations(set(words(line)), 2):
            yield pair, 1

    def reduce_setup(self):
        self.lines_with = dict(self.counts)

    def reduce(self, pair, counts):
        a, b = pair
        both = sum(counts)
        if both >= self.threshold:
            yield pair, (log10(both * self.lines / (self.lines_with[a] * self.lines_with[b])), both)


async def main(client, inputs, *, threshold: int = 2):
    counts = await client.run(LinesWithWord(), inputs)
    return await client.run(PMI(counts=counts, lines=counts.counters["lines"], threshold=threshold), inputs)
