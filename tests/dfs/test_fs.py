"""Each `aiomr fs` command, as a user meets it."""

import json
import os
import pty
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from aiomr.protocol.users import current_user
from tests.cluster import AIOMR, EXAMPLES, aiomr
from tests.dfs.harness import CHUNK, Store, noise, tree

ODD = "é [1],*.txt"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("cluster")) as store:
        store.launch(2, replicas=2, timeout=60)
        yield store


@pytest.fixture
def store(running, tmp_path, monkeypatch):
    """Empty, as is the current directory."""
    monkeypatch.chdir(tmp_path)
    for entry in running.client.entries(()):
        running.client.remove(entry.path)
    return running


def test_a_directory_goes_in_and_comes_out_the_same(store, tmp_path):
    (source := tmp_path / "source/empty").mkdir(parents=True)
    source = source.parent
    for size in 0, 1, 65535, 65536, CHUNK, CHUNK + 1, 5 * CHUNK - 1:
        (source / str(size)).write_bytes(noise(size))
    (source / ".hidden").mkdir()
    (source / ".hidden" / ODD).write_text("odd")
    (source / "link").symlink_to("1")
    assert "Stored 9 files (1.05 MB) as aiomr://a/b" in store.fs("put", source, "aiomr://a/b").stderr
    assert store.fs("get", "a/b", "-q").stderr == ""
    assert tree(tmp_path / "b") == tree(source)
    assert "exists" in store.fs("get", "a/b", "--overwrite", expect=2).stderr
    store.fs("get", "/", "all")
    assert tree(tmp_path / "all/a/b") == tree(source)
    store.fs("put", source / ".hidden", "a/b/", "--overwrite")
    store.fs("put", source / "empty", "a/b/.hidden/", "-q")
    assert store.names()[2:5] == ["a/b/.hidden", "a/b/.hidden/empty", f"a/b/.hidden/{ODD}"]


def test_where_put_and_get_place_things(store, tmp_path):
    for name in "xy":
        (tmp_path / name).write_text(name)
    store.fs("put", "x")
    store.fs("put", "x", "y", "both")
    store.fs("put", "y", "new/")
    store.fs("put", "-", "piped", input="piped")
    assert store.names() == ["both", "both/x", "both/y", "new", "new/y", "piped", "x"]
    assert "--overwrite" in store.fs("put", "y", "x", expect=2).stderr
    store.fs("put", "y", "x", "--overwrite")
    assert "--overwrite" in store.fs("get", "x", expect=2).stderr
    store.fs("get", "x", "--overwrite")
    store.fs("get", "piped", "made/")
    assert tree(tmp_path) == {"x": b"y", "y": b"y", "made": None, "made/piped": b"piped"}
    assert store.fs("get", "piped", "-").stdout == "piped"


def test_putting_a_directory_again_does_not_nest_it(store, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a").write_text("a")
    for target, complaint in ("logs", "--overwrite"), ("other", "write aiomr://other/"):
        store.fs("put", "logs", target)
        assert complaint in store.fs("put", "logs", target, expect=2).stderr
    store.fs("put", "logs", "logs", "--overwrite")
    store.fs("put", "logs", "other/")
    assert store.names() == ["logs", "logs/a", "other", "other/a", "other/logs", "other/logs/a"]


def test_ls(store):
    for name in "d/b", "d/.a", "d/e/f", "d/\x1b[2J":
        store.put(name, b"12345")
    assert store.fs("ls").stdout.split() == ["-", "aiomr://d/"]
    lines = store.fs("ls", "-R", "d").stdout.splitlines()
    assert [line.split()[-1][10:] for line in lines] == ["\\x1b[2J", "b", "e/", "e/f"]
    assert lines[1].split()[:2] == ["5", "B"]
    listed = json.loads(store.fs("ls", "-a", "d/b", "d", "--json").stdout)
    assert [entry["url"][10:] for entry in listed] == ["b", "\x1b[2J", ".a", "b", "e"]
    assert listed[0] == {
        "url": "aiomr://d/b",
        "directory": False,
        "size": 5,
        "mode": "666",
        "owner": current_user().name,
        "group": current_user().groups[0],
        "written": pytest.approx(time.time(), abs=600),
    }


def test_cat_reads_what_a_job_wrote(store):
    store.put("in/1", b"b a\n")
    store.put("in/2", b"b\n")
    store.run("submit", EXAMPLES / "wordcount.py", "aiomr://in", "-o", "aiomr://out", "--reducers", 2)
    assert sorted(store.fs("cat", "out").stdout.splitlines()) == ["a\t1", "b\t2"]
    assert store.fs("cat", "in/2", "in/*").stdout == "b\nb a\nb\n"


def test_cat_into_a_closed_pipe_ends_quietly(store):
    store.put("long", b"line\n" * 1_000_000)
    command = ["bash", "-o", "pipefail", "-c", '"$@" | head -1', "bash", *AIOMR, "fs", "cat", "long"]
    done = subprocess.run([*command, "--connect", store.address], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"line\n", b"")


def test_output_is_whole_when_a_signal_cuts_an_unbuffered_write_short(store):
    store.put("long", data := b"line\n" * 20_000)
    command = [*AIOMR, "fs", "cat", "long", "--connect", store.address]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, bufsize=0, pipesize=4096) as cat:
        first = cat.stdout.read(1)
        cat.send_signal(signal.SIGSTOP)
        os.waitpid(cat.pid, os.WUNTRACED)
        cat.send_signal(signal.SIGCONT)
        assert first + cat.stdout.read() == data


def test_mv_and_rm(store):
    for name in "a", "b", "d/c":
        store.put(name, name.encode())
    assert "--overwrite" in store.fs("mv", "a", "b", expect=2).stderr
    store.fs("mv", "a", "b", "--overwrite")
    store.fs("mv", "b", "d")
    store.fs("mv", "d", "x/y")
    assert store.names() == ["x", "x/y", "x/y/b", "x/y/c"]
    assert store.read("x/y/b") == b"a"
    assert "with -r" in store.fs("rm", "x/y/b", "x", expect=2).stderr
    store.fs("rm", "-f", "x/y/c", "missing")
    assert store.names() == ["x", "x/y", "x/y/b"]
    store.fs("rm", "-r", "x")
    assert store.names() == []
    store.wait_for_exactly([], 0)


def test_globs(store):
    for name in "logs/a.1", "logs/a.2", "logs/b.1", "logs/.c.1", "old/a.1", "x[1]", "x1":
        store.put(name, b"")
    listed = store.fs("ls", "*/*.1").stdout.splitlines()
    assert [line.split()[-1][8:] for line in listed] == ["logs/a.1", "logs/b.1", "old/a.1"]
    store.fs("rm", "logs/a.*", "x[1]")
    assert store.names() == ["logs", "logs/.c.1", "logs/b.1", "old", "old/a.1", "x1"]
    assert "aiomr://*.csv" in store.fs("rm", "*.csv", expect=2).stderr
    store.fs("rm", "-r", "*")
    assert store.names() == []


def test_df_and_fsck(store):
    store.wait_for_exactly(store.put("data", noise(300_000)), 2)
    header, *lines, total = store.fs("df").stdout.splitlines()
    assert header.split() == ["WORKER", "HOST", "CHUNKS", "USED", "FREE", "DISK", "USE"]
    assert [(line.split()[0], line.split()[2]) for line in lines] == [("w0", "3"), ("w1", "3")]
    assert total == "1 file, 300 kB in 3 chunks, 2 copies of each."
    assert [worker["bytes"] for worker in store.json("fs", "df")["workers"]] == [300_000] * 2
    assert store.fs("fsck", "--verify").stdout == f"{total}\nHealthy.\n"


def test_a_terminal_gets_a_progress_bar(store, tmp_path):
    (tmp_path / "data").write_bytes(noise(3_000_000))
    for arguments in ["put", "data"], ["get", "data", "back"]:
        screen, terminal = pty.openpty()
        command, shown = [*AIOMR, "fs", *arguments, "--connect", store.address], b""
        with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
            os.close(terminal)
            with open(screen, "rb", buffering=0) as reader, suppress(OSError):
                while piece := reader.read(4096):
                    shown += piece
        assert process.returncode == 0
        assert b"3.0/3.0 MB" in shown


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("put missing x", "missing: No such file"),
        ("put local file/x", "aiomr://file: Not a directory"),
        ("put local a/../b", "cannot be '..'"),
        ("put local " + "n" * 256, "255 bytes a name"),
        ("put local .tmp/x", "temporary files"),
        ("put local s3://bucket/x", "not a path in the store"),
        ("put aiomr://file x", "not a local path"),
        ("put -", "has no name"),
        ("put local ./local d", "Two sources"),
        ("put loop x", "links back"),
        ("get missing", "aiomr://missing: No such file"),
        ("get file local/x", "local"),
        ("cat missing", "aiomr://missing does not exist"),
        ("ls missing", "aiomr://missing: No such file"),
        ("rm -r /", "top of the store"),
        ("rm file missing", "aiomr://missing: No such file"),
        ("mv directory directory/below", "inside itself"),
        ("mv file .tmp/x/y", "into or out of .tmp"),
        ("backup local", "is not a backup"),
        ("backup aiomr://saved", "outside the store"),
        ("backup missing/saved", "missing/saved: No such file"),
    ],
    ids=lambda text: text[:25],
)
def test_a_mistake_is_named_and_changes_nothing(store, tmp_path, command, complaint):
    (tmp_path / "local").write_text("local")
    (tmp_path / "loop").mkdir()
    (tmp_path / "loop/up").symlink_to(".")
    store.put("file", b"file")
    store.client.make_directories(("directory",))
    refusal = store.fs(*command.split(), expect=2).stderr
    assert complaint in refusal and "Traceback" not in refusal
    assert store.names() == ["directory", "file"]
    assert sorted(os.listdir(tmp_path)) == ["local", "loop"]
    assert (tmp_path / "local").read_text() == "local"


def test_with_no_coordinator_it_says_how_to_start_one():
    assert "Start `aiomr coordinator`" in aiomr("fs", "ls", expect=2).stderr


def test_a_job_may_not_write_among_the_temporary_files(store):
    done = store.run("submit", EXAMPLES / "wordcount.py", "-o", "aiomr://.tmp/counts", expect=2)
    assert "holds jobs' temporary files" in done.stderr
