import itertools
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiomr.errors import ClusterError
from aiomr.net import frames
from aiomr.net.frames import DATA, MAX_FRAME, MESSAGE, Frame, FrameReader, ProtocolError
from aiomr.protocol.messages import Done, FetchBundle, Payload

WIRE = (
    b"M\0\0\0\x14\x82\xa4type\xa7Payload\xa4size\x05"
    + b"D\0\0\0\x05hello"
    + b"M\0\0\0\x0b\x81\xa4type\xa4Done"
)


def read(pieces):
    """The messages, with the data between them joined."""
    reader, items = FrameReader(), []
    for frame in (frame for piece in pieces for frame in reader.feed(piece)):
        if frame.kind == MESSAGE:
            items.append(frames.decode(frame, Payload | Done))
        elif items and isinstance(items[-1], bytes):
            items[-1] += frame.body
        else:
            items.append(bytes(frame.body))
    return items


def test_the_bytes_on_the_wire():
    assert frames.encode(Payload(5)) + frames.header(DATA, 5) + b"hello" + frames.encode(Done()) == WIRE


def test_whole_and_byte_by_byte():
    assert read([WIRE]) == read(bytes([byte]) for byte in WIRE) == [Payload(5), b"hello", Done()]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 2 * len(WIRE))))
def test_cut_anywhere(cuts):
    stream, cuts = WIRE * 2, [0, *sorted(cuts), None]
    assert read(stream[a:b] for a, b in itertools.pairwise(cuts)) == [Payload(5), b"hello", Done()] * 2


def test_trailing_bytes_wait_for_the_rest_of_their_frame():
    following = frames.encode(Done())
    for size in range(len(following)):
        assert read([WIRE + following[:size]]) == read([WIRE])
        assert read([WIRE + following[:size], following[size:]]) == [*read([WIRE]), Done()]


@pytest.mark.parametrize(
    "start, complaint",
    [
        (b"GET / HTTP/1.1", "does not speak"),
        (b"M\0\0\0\0", "frame of 0 bytes"),
        (struct.pack(">BI", MESSAGE, MAX_FRAME + 1), "the limit is"),
        (b"D\xff\xff\xff\xff", "the limit is"),
    ],
)
def test_a_bad_header_is_refused_before_any_body(start, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        FrameReader().feed(start)


def test_the_limit_itself_is_allowed_and_passing_it_is_the_senders_fault():
    assert FrameReader().feed(frames.header(MESSAGE, MAX_FRAME)) == []
    with pytest.raises(ClusterError, match="over the limit") as caught:
        frames.header(MESSAGE, MAX_FRAME + 1)
    assert not isinstance(caught.value, ProtocolError)


@pytest.mark.parametrize(
    "frame",
    [
        Frame(DATA, b"data"),
        Frame(MESSAGE, frames.encode(Done())[5:] + b"\0"),
        Frame(MESSAGE, frames.encode(Done())[5:-1]),
        Frame(MESSAGE, frames.encode(Payload(1))[5:]),
        Frame(MESSAGE, frames.encode(FetchBundle("../../secret"))[5:]),
        Frame(MESSAGE, b"\x82\xa1x" + b"\x91" * 100_000),
    ],
    ids=["data", "trailing byte", "cut short", "another message", "a path for an id", "deep nesting"],
)
def test_a_frame_that_is_not_the_expected_message(frame):
    with pytest.raises(ProtocolError):
        frames.decode(frame, Done | FetchBundle)
