"""A *map-side join* of catches (Parquet: boat, fish, kg) with their boats (boat, name, port).

Every process holds all the boats, and indexes them once. Nothing is shuffled, so a busy boat does no harm.
A catch of an unknown boat is counted and left out. It needs pandas, for its index.

    aiomr submit examples/join_broadcast.py [CATCHES.parquet ...] [-p boats=BOATS.parquet] -o DIR
"""

from aiomr import Input, Job, Parquet, Rows


def with_a_boat(table):
    """A null matches nothing, and would turn NumPy's ints into floats, which round."""
    return table.filter(table["boat"].is_valid()) if table["boat"].null_count else table


class BroadcastJoin(Job):
    inputs = ["data/catches.parquet"]
    input_format, output_format = Parquet(), Parquet()
    boats: Input = Input("data/boats.parquet", Parquet())

    def process_setup(self):
        import pandas

        boats = with_a_boat(self.boats.to_arrow()).combine_chunks()
        self.index = pandas.Index(boats["boat"].to_numpy())
        self.details = boats.drop_columns("boat")

    def map_table(self, table):
        catches = with_a_boat(table)
        rows = self.index.get_indexer(catches["boat"].to_numpy())  # -1 where there is no such boat
        known = rows >= 0
        self.task.count("catches of unknown boats", len(table) - known.sum())
        sides = catches.filter(known), self.details.take(rows[known])
        yield Rows({name: side[name] for side in sides for name in side.column_names})
