"""A *map-side join* of catches (Parquet: boat, fish, kg) with their boats (boat, name, port).

Every process holds all the boats, and indexes them once. Nothing is shuffled, so a busy boat does no harm.
A catch of an unknown boat is counted and left out. It needs pandas, for its index.

    aiomr submit examples/join_broadcast.py [CATCHES.parquet ...] [-p boats=BOATS.parquet] -o DIR
"""

from aiomr import Input, Job, Parquet, Rows


class BroadcastJoin(Job):
    inputs = ["data/catches.parquet"]
    input_format, output_format = Parquet(), Parquet()
    boats: Input = Input("data/boats.parquet", Parquet())

    def process_setup(self):
        import pandas

        boats = self.boats.to_arrow().combine_chunks()
        self.index = pandas.Index(boats["boat"].to_numpy())
        self.details = boats.drop_columns("boat")

    def map_table(self, catches):
        rows = self.index.get_indexer(catches["boat"].to_numpy())  # -1 where there is no such boat
        known = rows >= 0
        self.task.count("catches of unknown boats", len(rows) - known.sum())
        sides = catches.filter(known), self.details.take(rows[known])
        yield Rows({name: side[name] for side in sides for name in side.column_names})
