"""A *reduce-side join* of boats (Parquet: boat, name, port) with their catches (boat, fish, kg), by tables.

Both inputs are shuffled by boat, so either may be of any size. `reduce_table` gets the columns of both.

    aiomr submit examples/join_shuffle.py [BOATS.parquet CATCHES.parquet] -o DIR
"""

import pyarrow.compute as pc

from aiomr import Job, Parquet, Rows


class ShuffleJoin(Job):
    inputs = ["data/boats.parquet", "data/catches.parquet"]
    input_format, output_format = Parquet(), Parquet()

    def map_table(self, table):
        columns = {name: table[name] for name in table.column_names}
        yield Rows(columns | {"is_boat": "port" in columns}, key="boat")

    def reduce_table(self, table):
        boats = table.select(["boat", "name", "port"]).filter(table["is_boat"])
        catches = table.select(["boat", "fish", "kg"]).filter(pc.invert(table["is_boat"]))
        yield Rows(catches.join(boats, "boat", join_type="inner", use_threads=False))
