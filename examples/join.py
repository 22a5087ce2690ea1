"""A *reduce-side join* of boats (CSV: id, name, port) with their catches (JSON Lines: boat, fish, kg).

Both inputs are keyed by the boat's id. A second field sorts the boat ahead of its catches, so the reducer
holds one boat while any number of catches stream past. A catch of an unknown boat is counted and left out.

    aiomr submit examples/join.py [BOATS.csv CATCHES.jsonl]
"""

from pathlib import Path

from aiomr import CSV, Input, Job, JSONLines, UsageError

DATA = Path(__file__).parent / "data"
BOAT, CATCH = 0, 1


class Join(Job):
    group_by = 1

    def map(self, offset, row):
        if self.task.input_name == "boats":
            yield (int(row["id"]), BOAT), (BOAT, row)  # CSV fields are text, and "7" is not the key 7
        else:
            yield (row["boat"], CATCH), (CATCH, row)

    def reduce(self, key, rows):
        boat = None
        for kind, row in rows:
            if kind == BOAT:
                boat = row
            elif boat is None:
                self.task.count("catches of unknown boats")
            else:
                yield key[0], (boat["name"], boat["port"], row["fish"], row["kg"])


async def main(client, inputs):
    if len(inputs) not in (0, 2):
        raise UsageError("The join takes two inputs.", "Name the boats, then the catches.")
    boats, catches = inputs or (DATA / "boats.csv", DATA / "catches.jsonl")
    return await client.run(
        Join(), [Input(boats, CSV(), name="boats"), Input(catches, JSONLines(), name="catches")]
    )
