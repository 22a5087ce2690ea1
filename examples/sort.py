"""Sort lines, as `LC_ALL=C sort` does.

The shuffle sorts each reducer's keys anyway. `total_order` samples the keys and gives each reducer a range of
about equal size, so the parts, read in name order, are one sorted file.

    aiomr submit examples/sort.py [INPUT...] [--reducers 4]
"""

from aiomr import Job, Lines


class Sort(Job):
    inputs = "data/harbour.txt"
    output_format = Lines()
    total_order = True

    def map(self, offset, line):
        yield line, None

    def reduce(self, line, repeats):
        for _ in repeats:
            yield None, line
