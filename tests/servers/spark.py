"""A standalone Spark master with two workers of one core each, on loopback, from the jars inside pyspark."""

import json
import os
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

from tests.servers.hdfs import find_java
from tests.servers.launch import Processes, free_ports, locked


@contextmanager
def running(directory):
    java, home = Path(find_java()).resolve(), Path(find_spec("pyspark").origin).parent
    (directory / "spark-defaults.conf").write_text(
        "spark.ui.enabled false\nspark.master.rest.enabled false\nspark.executor.memory 512m\n"
        "spark.driver.host 127.0.0.1\nspark.driver.bindAddress 127.0.0.1\nspark.locality.wait 0\n"
        "spark.scheduler.minRegisteredResourcesRatio 1\nspark.cores.max 2\n"
    )
    env = {
        "JAVA_HOME": str(java.parent.parent),
        "SPARK_HOME": str(home),
        "SPARK_CONF_DIR": str(directory),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(directory / "local"),
        "PYSPARK_PYTHON": sys.executable,
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # quicker to start
    }

    def start(name, main, *arguments):
        command = home / "bin/spark-class", f"org.apache.spark.deploy.{main}", "--host", "127.0.0.1"
        processes.start(name, list(map(str, command + arguments)), os.environ | env)

    with Processes(directory) as processes:
        with locked("ports"):
            port, page = free_ports(2)
            master = f"spark://127.0.0.1:{port}"
            start("master", "master.Master", "--port", port, "--webui-port", page)
            for name in "one", "two":
                start(name, "worker.Worker", "--cores", 1, "--webui-port", 0, "-d", directory / name, master)

            def ready():
                opener = build_opener(ProxyHandler({}))
                with opener.open(f"http://127.0.0.1:{page}/json/", timeout=10) as reply:
                    return json.load(reply)["aliveworkers"] == 2

            processes.wait_until(ready, (OSError, ValueError))
        yield SimpleNamespace(master=master, env=env)
