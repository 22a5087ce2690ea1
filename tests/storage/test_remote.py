"""What only remote storage has: ranges, pages, blocks, and replies that go wrong."""

import io
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from aiomr.errors import DataError, UsageError
from aiomr.storage import Block, File, Output, expand
from aiomr.storage.backends.webhdfs import WebHDFSBackend
from aiomr.storage.context import DEFAULT_STORAGE
from aiomr.storage.range_reader import BUFFER, open_ranged
from tests.servers.hdfs import BLOCK_SIZE
from tests.storage.test_inputs import found, read

DATA = random.Random(0).randbytes(3_500_000)
FILE = File("test://file", "file", len(DATA), "")
on_s3 = pytest.mark.parametrize("kind", [pytest.param("s3", marks=pytest.mark.servers)])
on_hdfs = pytest.mark.parametrize("kind", [pytest.param("hdfs", marks=pytest.mark.servers)])


def test_small_reads_ask_for_little_and_long_reads_ask_seldom():
    sizes = []

    def fetch(start, end):
        sizes.append(end - start)
        return io.BytesIO(DATA[start:end])

    with open_ranged(FILE, fetch) as reader:
        assert b"".join(reader) == DATA
        assert len(sizes) == 4 and sum(sizes) == len(DATA)
        for offset in (1000, 1500, 1200):
            reader.seek(offset)
            assert reader.read(10) == DATA[offset : offset + 10]
        assert sizes[4:] == [BUFFER]


def test_a_reply_that_is_cut_short_is_never_the_end_of_the_file(no_pauses):
    with open_ranged(FILE, lambda start, end: io.BytesIO(DATA[start:end][:99_999])) as reader:
        assert reader.read() == DATA
    with (
        open_ranged(FILE, lambda start, end: io.BytesIO(DATA[start : min(end, 5000)])) as reader,
        pytest.raises(OSError, match="at byte 5,000"),
    ):
        reader.read()


@on_s3
def test_s3_listings_are_paged(place):
    names = [f"{number:04d}" for number in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: place.put(name, b""), names))
    assert found(place, "") == names


@on_s3
def test_s3_never_serves_bytes_of_another_version(place):
    place.put("a", DATA)
    [file] = expand(place / "a")
    with DEFAULT_STORAGE.backend_for(file.url).open(file) as reader:
        assert reader.read(10) == DATA[:10]
        place.put("a", DATA[::-1])
        with pytest.raises(DataError, match="has changed"):
            reader.read()


@on_s3
def test_s3_refusals(place, s3_server):
    with pytest.raises(UsageError, match=r"NoSuchBucket|does not exist"):
        expand("s3://no-such-bucket/key")
    with pytest.raises(UsageError, match="whole bucket"):
        Output(f"{s3_server.url}/", "job").prepare()


@on_hdfs
def test_hdfs_tells_where_blocks_lie(place, hdfs_server):
    place.put("a", DATA)
    [file] = expand(place.url)
    assert [block.offset for block in file.blocks] == list(range(0, len(DATA), BLOCK_SIZE))
    assert {frozenset(block.hosts) for block in file.blocks} == {frozenset(hdfs_server.hosts)}


@on_hdfs
def test_hdfs_permissions(place, monkeypatch):
    place.put("secret", b"a")
    place.request("PUT", "secret", "SETPERMISSION&permission=600")
    monkeypatch.setenv("HADOOP_USER_NAME", "guest")
    monkeypatch.setattr("aiomr.storage.schemes._backends", {})
    with pytest.raises(UsageError, match=r"secret: Permission denied: user=guest"):
        expand(place.url)
    with pytest.raises(UsageError, match=r"Cannot write.*Permission denied"):
        Output(place / "out", "job").prepare()


@pytest.fixture
def scripted(no_pauses):
    """A WebHDFS server for replies that the real one gives only when it is broken, or newer.

    Takes each operation's replies, as (status, body), and repeats the last. Returns a file's URL.
    """
    script = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            replies = script[dict(parse_qsl(urlsplit(self.path).query))["op"]]
            status, body = replies.pop(0) if len(replies) > 1 else replies[0]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_PUT = do_GET

        def log_message(self, *args):
            pass

    def serve(**replies):
        status = {"type": "FILE", "length": 4, "modificationTime": 1, "fileId": 2}
        blocks = {"BlockLocation": [{"offset": 0, "length": 4, "hosts": ["one", "two"]}]}
        script.update(GETFILESTATUS=[(200, {"FileStatus": status})])
        script.update(GETFILEBLOCKLOCATIONS=[(200, {"BlockLocations": blocks})])
        script.update(replies)
        return f"webhdfs://127.0.0.1:{server.server_port}/file"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield serve
        server.shutdown()


def test_hadoop_3_block_locations(scripted):
    assert expand(scripted())[0].blocks == (Block(0, ("one", "two")),)


def test_an_error_page_is_never_content(scripted):
    [file] = expand(scripted(OPEN=[(500, b"<html>"), (200, b"da"), (503, b"busy"), (200, b"ta")]))
    assert read(file) == b"data"
    scripted(OPEN=[(403, {"RemoteException": {"exception": "IOException", "message": "No block\n\tat X"}})])
    with pytest.raises(OSError, match="No block: 'webhdfs"):
        read(file)


def test_created_does_not_prove_stored(scripted):
    url = scripted(CREATE=[(201, b"")])
    with pytest.raises(OSError, match="did not store all 9 bytes"), WebHDFSBackend().create(url) as file:
        file.write(b"123456789")


def test_a_declined_rename_is_an_error(scripted):
    url = scripted(RENAME=[(200, {"boolean": False})])
    with pytest.raises(OSError, match="declined"):
        WebHDFSBackend().rename(url, f"{url}2")


@pytest.mark.parametrize(
    ("reply", "message"),
    [((200, b"<html>"), "check the port"), ((404, b"<html>"), "check the port"), ((401, b""), "Kerberos")],
)
def test_a_server_that_is_not_plain_webhdfs(scripted, reply, message):
    with pytest.raises(UsageError, match=message):
        expand(scripted(GETFILESTATUS=[reply]))
