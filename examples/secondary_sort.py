"""Each sensor's readings in time order, each with its change since the one before.

This is *value-to-key conversion*. With the time in the key, the shuffle sorts by it, and `group_by` still
gives one call of reduce for each sensor. No sensor's readings are ever held in memory.
The input is CSV with the columns sensor, time and reading.

    aiomr submit examples/secondary_sort.py [INPUT...]
"""

from datetime import datetime

from aiomr import CSV, Job


class ReadingsInOrder(Job):
    inputs = "data/gauges.csv"
    input_format = CSV()
    group_by = 1

    def map(self, offset, row):
        time = datetime.fromisoformat(row["time"])
        yield (row["sensor"], time), (time, float(row["reading"]))

    def reduce(self, key, readings):
        previous = None
        for time, reading in readings:
            yield (key[0], time), (reading, None if previous is None else reading - previous)
            previous = reading
