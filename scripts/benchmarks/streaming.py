"""Times Hadoop Streaming jobs, and the same word count in a shell pipeline."""

from statistics import median

from benchmarks.timing import AIOMR, timed

MAP = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t1" }'"""
SUM = """awk -F '\\t' 'NR > 1 && $1 "" != word { print word "\\t" n; n = 0 } { word = $1; n += $2 }
    END { if (NR) print word "\\t" n }'"""
CAT = ["-mapper", "cat", "-reducer"]
BY_FIELDS = [
    "-Dmapreduce.job.reduces=2",
    "-Dmapreduce.job.output.key.comparator.class=KeyFieldBasedComparator",
    "-Dmapreduce.partition.keycomparator.options=-k1,1r",
    "-Dmapreduce.partition.keypartitioner.options=-k1,1",
    *["-partitioner", "KeyFieldBasedPartitioner"],
]
JOBS = {
    "cat, with no reducer": [*CAT, "NONE"],
    "cat, then wc": [*CAT, "wc"],
    "cat, then cat, by fields": [*BY_FIELDS, *CAT, "cat"],
    "Word count in awk": ["-mapper", MAP, "-reducer", SUM],
}


def measure(runs, inputs, scratch):
    text, output = inputs["text.txt"], scratch / "output"
    commands = {
        name: [AIOMR, "streaming", *flags, "-input", text, "-output", output, "--local"]
        for name, flags in JOBS.items()
    }
    pipeline = f'{MAP} "$1" | LC_ALL=C sort | {SUM} > "$2"'
    commands["The same in a pipeline"] = ["sh", "-c", pipeline, "sh", text, scratch / "counts"]
    for name, command in commands.items():
        print(f"{name:26} {median(timed(command, output) for _ in range(runs)):5.2f} s", flush=True)
