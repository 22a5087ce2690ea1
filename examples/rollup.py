"""A rollup of catches (Parquet: boat, fish, kg): for each fish, how many, their weight and the heaviest.

`map_table` is given many rows at once, and `Rows` yields them all, so no row becomes a Python object.

    aiomr submit examples/rollup.py [CATCHES.parquet ...] -o DIR
"""

from aiomr import Fields, Job, Max, Parquet, Rows, Sum


class Rollup(Job):
    inputs = ["data/catches.parquet"]
    input_format, output_format = Parquet(), Parquet()
    combine = reduce = Fields(catches=Sum, kg=Sum, heaviest=Max)

    def map_table(self, table):
        columns = {"fish": table["fish"], "catches": 1, "kg": table["kg"], "heaviest": table["kg"]}
        yield Rows(columns, key="fish")
