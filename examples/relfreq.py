"""f(B|A): of the words that follow the word A on a line, the share that are B.

This is *order inversion*. Each frequency needs A's total, which is itself a sum. So the map also counts under
the key (A, None), which sorts ahead of every (A, B), and the reducer has the total before it needs it.

    aiomr submit examples/relfreq.py [INPUT...]
"""

from itertools import pairwise

from words import words

from aiomr import Job, Sum


class RelativeFrequency(Job):
    inputs = "data/harbour.txt"
    partition_by = 1  # all keys that start with A go to one reducer
    combine = Sum

    def map(self, offset, line):
        for a, b in pairwise(words(line)):
            yield (a, b), 1
            yield (a, None), 1

    def reduce(self, key, counts):
        if key[1] is None:
            self.marginal = sum(counts)
        else:
            yield key, sum(counts) / self.marginal
