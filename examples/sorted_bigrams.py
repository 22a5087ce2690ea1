"""How often each two adjacent words occur, in alphabetical order from the first part to the last.

Tuple keys sort field by field. `total_order` gives each reducer a range of keys in place of a hash, and
`partition_by` keeps the bigrams of one first word in one part.

    aiomr submit examples/sorted_bigrams.py [INPUT...] [--reducers 4]
"""

from itertools import pairwise

from words import words

from aiomr import Job, Sum


class SortedBigrams(Job):
    inputs = "data/harbour.txt"
    total_order = True
    partition_by = 1
    combine = reduce = Sum

    def map(self, offset, line):
        for bigram in pairwise(words(line)):
            yield bigram, 1
