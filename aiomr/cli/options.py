"""The options and arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

JobFile = Annotated[str, Argument(metavar="JOB.py[:NAME]", help="The job's file, and which of its jobs.")]
Inputs = Annotated[
    list[str] | None,
    Argument(metavar="[INPUT]...", help="Files, directories, globs or URLs; - is standard input."),
]
Parameters = Annotated[
    list[str] | None, Option("-p", "--param", metavar="NAME=VALUE", help="Set one of the job's parameters.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The inputs' text encoding, if not UTF-8.")]
Errors = Annotated[
    str | None,
    Option(metavar="HOW", help="What to do with undecodable bytes: replace, ignore, surrogateescape."),
]

Connect = Annotated[
    str | None,
    Option(
        metavar="HOST[:PORT]", help="The coordinator. Default: AIOMR_CONNECT, else the one on this machine."
    ),
]
KeyFile = Annotated[
    Path | None,
    Option(
        "--key", metavar="FILE", help="The cluster's key. Default: AIOMR_KEY, else AIOMR_HOME/cluster.pem."
    ),
]
Local = Annotated[bool, Option("--local", help="Use an embedded cluster, even if a coordinator is running.")]
Inline = Annotated[bool, Option("--inline", help="Run every task in this process, for a debugger.")]
Spark = Annotated[
    str | None, Option(metavar="MASTER", help="Run on a Spark cluster, such as spark://HOST:7077.")
]
Workers = Annotated[int | None, Option(metavar="N", help="The embedded cluster's workers. Default: 1.")]
Slots = Annotated[
    int | None, Option(metavar="N", help="Tasks at once on a worker. Default: one for each core.")
]
Memory = Annotated[
    str | None, Option(metavar="SIZE", help="The buffer budget of each slot. Default: up to 256MiB.")
]

Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output that aiomr wrote before.")]
SplitSize = Annotated[str | None, Option(metavar="SIZE", help="How much input a map task gets.")]
Speculation = Annotated[bool, Option(help="Whether a straggler gets a backup attempt.")]
TaskTimeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Fail an attempt after so long without progress. Default: 600."),
]
Detach = Annotated[
    bool, Option("--detach", help="Print the id of the job or workflow, and leave it running.")
]

Quiet = Annotated[bool, Option("-q", "--quiet", help="Show only errors, and what tasks print.")]
Verbose = Annotated[bool, Option("-v", "--verbose", help="Also show the coordinator's decisions.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
JobId = Annotated[str, Argument(metavar="JOB", help="The id of a job or a workflow, or the start of it.")]

Requirements = Annotated[
    Path | None, Option(metavar="FILE", help="Packages for the job, besides those in its PEP 723 block.")
]

Gpus = Annotated[
    str | None, Option(metavar="0,1", help="The devices for --task-gpus. Default: CUDA_VISIBLE_DEVICES.")
]
MaxMemory = Annotated[
    str | None, Option(metavar="SIZE", help="Kill the largest task when a worker and its tasks hold more.")
]
