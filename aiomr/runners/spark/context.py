"""Getting a SparkContext, and running Spark's blocking actions from the event loop."""

import asyncio
import os
import re
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from aiomr.errors import ClusterError, UsageError
from aiomr.scheduler.limits import MAX_ATTEMPTS
from aiomr.submit.threads import in_thread

POLL_INTERVAL = 0.25
CANCEL_TIMEOUT = 10.0
CONNECT_TIMEOUT = 10.0

_lock = threading.Lock()
_reference_counts: dict[Any, int] = {}  # the reference count of each context that aiomr started


def acquire(spark: Any) -> Any:
    """The context of a session, or one for a master. A process can have only one."""
    if not isinstance(spark, str):
        return _session_context(spark)
    if spark.startswith("sc://"):
        raise _spark_connect_error()
    if find_spec("pyspark") is None:
        raise UsageError(
            "--spark needs the package pyspark, which is not installed.",
            "Install aiomr with its extra [spark], or the pyspark of your cluster's version.",
        )
    from pyspark import SparkContext

    with _lock:
        if (context := SparkContext._active_spark_context) is None:
            _reference_counts[context := _start(spark)] = 0
        elif context.master not in (spark, _with_retries(spark)):
            raise UsageError(
                f"Cannot use the Spark master {spark}: this process has a session on {context.master}.",
                "Give that session as spark=, or stop it first.",
            )
        if context in _reference_counts:
            _reference_counts[context] += 1
        return context


def release(context: Any, spark: Any) -> None:
    """A context that aiomr did not start is left running."""
    with _lock:
        if isinstance(spark, str) and context in _reference_counts:
            _reference_counts[context] -= 1
            if not _reference_counts[context]:
                del _reference_counts[context]
                context.stop()


async def collect(
    context: Any, name: str, rdd: Callable[[], Any], on_poll: Callable[[str], None]
) -> list[Any]:
    """Collect an RDD, calling `on_poll` periodically with its job group. Cancelling this cancels the job."""
    group = f"aiomr-{os.urandom(6).hex()}"

    def work() -> list[Any]:
        context.setJobGroup(group, name, interruptOnCancel=True)
        return list(rdd().collect())

    running = in_thread(work)  # a new one, since Spark's job groups are per thread
    try:
        while not (await asyncio.wait([running], timeout=POLL_INTERVAL))[0]:
            on_poll(group)
        return running.result()
    finally:
        with suppress(Exception):
            async with asyncio.timeout(CANCEL_TIMEOUT):
                while not running.done():  # repeatedly, since the job may not have been submitted yet
                    context.cancelJobGroup(group)
                    await asyncio.wait([running], timeout=POLL_INTERVAL)
            running.exception()


def error_message(error: BaseException) -> str:
    """Spark's message without its Java frames."""
    lines = [
        line for line in str(error).splitlines() if line.strip() and not re.match(r"\t(at |\.\.\.)", line)
    ]
    return "\n".join(lines).partition("Driver stacktrace")[0].strip()[-4000:]


def _session_context(spark: Any) -> Any:
    if type(spark).__module__.startswith("pyspark.sql.connect"):
        raise _spark_connect_error()
    context = getattr(spark, "sparkContext", spark)
    if not hasattr(context, "parallelize"):
        raise UsageError(f"spark cannot be {spark!r:.80}.", "Give a master's URL, or a SparkSession.")
    if context._jsc is None:
        raise UsageError("That Spark session has been stopped.", "Give a live one, or a master's URL.")
    return context


def _spark_connect_error() -> UsageError:
    return UsageError("aiomr cannot run through Spark Connect, which has no RDDs.", "Give the master's URL.")


def _with_retries(master: str) -> str:
    """Unless told otherwise, a local master gives each task one attempt."""
    match = re.fullmatch(r"local(?:\[(\d+|\*)\])?", master)
    return f"local[{match[1] or 1},{MAX_ATTEMPTS}]" if match else master


def _start(master: str) -> Any:
    from pyspark import SparkConf, SparkContext

    _require_reachable(master)
    settings = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "OFF"}
    if re.match(r"local(\[|$)|spark://(localhost|127\.[\d.]+):", master):
        settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        settings |= {"spark.ui.enabled": "false"}
    conf = SparkConf().setMaster(_with_retries(master)).setAppName("aiomr").setAll(list(settings.items()))
    try:
        context = SparkContext(conf=conf)
    except Exception as error:
        raise ClusterError(
            f"Cannot start Spark on {master}: {error_message(error)}",
            "Check the master's URL, that Java is installed, and that pyspark is the cluster's version.",
        ) from None
    if "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable  # the one Python that is known to have aiomr
    return context


def _require_reachable(master: str) -> None:
    """Fail fast if the master is unreachable. Spark itself would take a minute to give up."""
    if match := re.fullmatch(r"spark://([^:,]+):(\d{1,5})", master):
        try:
            socket.create_connection((match[1], int(match[2])), CONNECT_TIMEOUT).close()
        except (OSError, OverflowError) as error:
            raise ClusterError(
                f"Cannot reach the Spark master {master}: {error}.",
                "Check its host and port, and that it is up.",
            ) from None
