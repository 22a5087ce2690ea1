"""For each word, the lines that hold it: a list of (file, the line's offset, how often).

`sort_values` has the shuffle sort each word's postings, whatever order the inputs were given in.

    aiomr submit examples/inverted_index.py [INPUT...]
"""

from collections import Counter

from words import words

from aiomr import Job


class InvertedIndex(Job):
    inputs = ["data/market.txt", "data/harbour.txt"]
    sort_values = True

    def map(self, offset, line):
        for word, count in Counter(words(line)).items():
            yield word, (self.task.input_file, offset, count)

    def reduce(self, word, postings):
        yield word, list(postings)
