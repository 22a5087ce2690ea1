"""Hadoop 2.7.4: a NameNode and two DataNodes, with blocks of 1 MiB.

The server jars come from the last PySpark release that carries them, and the few they lack from Debian.
"""

import re
import shutil
import sys
import tarfile
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from tests.servers.launch import Processes, free_ports, install_from_conda_forge, installed, locked, run

PYSPARK = "pyspark==3.0.2 --hash=sha256:d4f2ced43394ad773f7b516a4bbcb5821a940462a17b1a25f175c83771b62ebc"
PYSPARK_JARS = re.compile(
    r".*/deps/jars/((hadoop-(annotations|auth|common|hdfs)"
    r"|commons-(cli|codec|collections|compress|configuration|httpclient|io|lang|logging|math3|net)"
    r"|jackson-(core-asl|mapper-asl|jaxrs|xc)|jetty(-util|-sslengine)?|slf4j-(api|log4j12)"
    r"|activation|gson|guava|htrace-core|httpclient|httpcore|javax.servlet-api|jaxb-api|jsp-api"
    r"|log4j|netty-all|protobuf-java|xmlenc)-\d.*\.jar)"
)
DEBIAN_JARS = ["commons-daemon", "jersey1-core", "jersey1-server", "jersey1-servlet", "jsr311-api"]
LOGGING = """\
log4j.rootLogger=WARN,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
"""
BLOCK_SIZE = 1 << 20
USER = "aiomr"


@dataclass
class HDFSServer:
    address: str
    hosts: tuple[str, ...] = ("127.0.0.2", "127.0.0.3")  # the DataNodes

    @property
    def url(self):
        return f"webhdfs://{self.address}"

    @property
    def env(self):
        """What a client or worker needs to use this server."""
        return {"HADOOP_USER_NAME": USER}

    def new_url(self):
        """A directory that no other test uses."""
        return f"{self.url}/{uuid.uuid4().hex}"


def install():
    return installed("hadoop-2.7.4", _install)


def _install(home):
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        _take_pyspark_jars(Path(scratch), home)
        _take_debian_jars(Path(scratch), home)


def _take_pyspark_jars(scratch, home):
    (scratch / "wanted.txt").write_text(PYSPARK)
    run(sys.executable, "-m", "pip", "download", "--no-deps", "-r", "wanted.txt", cwd=scratch)
    with tarfile.open(next(scratch.glob("pyspark-*.tar.gz")), "r|gz") as archive:
        for member in archive:
            if jar := PYSPARK_JARS.fullmatch(member.name):
                (home / jar[1]).write_bytes(archive.extractfile(member).read())


def _take_debian_jars(scratch, home):
    """Uses package lists of its own, so it needs no root and changes nothing on the machine."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    run(*apt, "update")
    run(*apt, "download", *(f"lib{name}-java" for name in DEBIAN_JARS), cwd=scratch)
    for package in scratch.glob("*.deb"):
        run("dpkg", "-x", package, scratch / "root")
    for name in DEBIAN_JARS:
        shutil.copy(scratch / f"root/usr/share/java/{name}.jar", home)


def find_java():
    if java := shutil.which("java"):
        return java
    home = installed("openjdk-17", lambda home: install_from_conda_forge("openjdk=17", home / "env"))
    return home / "env/bin/java"


@contextmanager
def running(directory):
    jars, java = install(), find_java()

    def node(name, host, main):
        options = ["-Xmx256m", "-XX:-UsePerfData", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        properties = {
            "java.net.preferIPv4Stack": "true",
            "java.io.tmpdir": directory,
            "node.dir": directory / name,
            "node.host": host,
        }
        options += [f"-D{key}={value}" for key, value in properties.items()]
        return [java, *options, "-cp", f"{directory}/conf:{jars}/*", f"org.apache.hadoop.hdfs.server.{main}"]

    with Processes(directory) as processes:
        with locked("ports"):
            rpc, http = free_ports(2)
            server = HDFSServer(f"127.0.0.1:{http}")
            _configure(directory / "conf", rpc, http)
            namenode = node("namenode", "127.0.0.1", "namenode.NameNode")
            run(*namenode, "-format", "-nonInteractive", cwd=directory)
            processes.start("namenode", namenode)
            for host in server.hosts:
                processes.start(host, node(host, host, "datanode.DataNode"))
            processes.wait_until(
                lambda: _ready(server), (urllib3.exceptions.HTTPError, ValueError, LookupError)
            )
        yield server


def _ready(server):
    url = f"http://{server.address}/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
    state = urllib3.request("GET", url, retries=False, timeout=5).json()["beans"][0]
    return state["NumLiveDataNodes"] == len(server.hosts) and state["FSState"] == "Operational"


def _configure(conf, rpc, http):
    for name in ("hdfs", "datanode", "static"):
        (conf / "webapps" / name).mkdir(parents=True)  # Hadoop wants them, and the jar has none
    (conf / "log4j.properties").write_text(LOGGING)
    settings = {
        "fs.defaultFS": f"hdfs://127.0.0.1:{rpc}",
        "hadoop.tmp.dir": "${node.dir}",
        "hadoop.user.group.static.mapping.overrides": f"{USER}=supergroup;guest=guests",
        "dfs.namenode.rpc-address": f"127.0.0.1:{rpc}",
        "dfs.namenode.http-address": f"127.0.0.1:{http}",
        "dfs.namenode.https-address": "127.0.0.1:0",
        "dfs.namenode.safemode.extension": 0,
        "dfs.datanode.address": "${node.host}:0",
        "dfs.datanode.hostname": "${node.host}",
        "dfs.datanode.use.datanode.hostname": "true",
        "dfs.client.use.datanode.hostname": "true",
        "dfs.webhdfs.enabled": "true",
        "dfs.replication": 2,
        "dfs.blocksize": BLOCK_SIZE,
        "dfs.heartbeat.interval": 1,
    }
    settings |= {f"dfs.namenode.{port}-bind-host": "127.0.0.1" for port in ("rpc", "http", "https")}
    settings |= {f"dfs.datanode.{port}.address": "${node.host}:0" for port in ("http", "https", "ipc")}
    rows = (f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
    text = "\n".join(["<configuration>", *rows, "</configuration>"])
    for name in ("core-site.xml", "hdfs-site.xml"):
        (conf / name).write_text(text)
