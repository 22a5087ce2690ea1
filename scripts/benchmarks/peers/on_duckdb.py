"""The pairs job as SQL, with no Python for each record.

python on_duckdb.py pairs INPUT OUTPUT
"""

import os
import sys

import duckdb

PAIRS = r"""
    WITH lines AS (
        SELECT list_filter(string_split(replace(line, chr(9), ' '), ' '), lambda word: word <> '') AS words
        FROM read_csv($source, columns = {'line': 'VARCHAR'}, delim = e'\x01', quote = '', escape = '',
                      header = false, auto_detect = false, strict_mode = false)
    ), counts AS (
        SELECT a, b, count(*) AS count
        FROM (SELECT unnest(words[:-2]) AS a, unnest(words[2:]) AS b FROM lines WHERE len(words) > 1)
        GROUP BY a, b
    )
    SELECT a, b, count / sum(count) OVER (PARTITION BY a) FROM counts ORDER BY a, b
"""

_, source, output = sys.argv[1:]
os.mkdir(output)
duckdb.connect(config={"threads": 2}).execute(
    f"COPY ({PAIRS}) TO $part (DELIMITER '\t', HEADER false, QUOTE '')",
    {"source": source, "part": f"{output}/part-0"},
)
