import pytest

from aiomr.errors import UsageError
from aiomr.net.address import Address


@pytest.mark.parametrize(
    "text, host, port",
    [
        ("head", "head", 7460),
        (" Head.Example:80\n", "head.example", 80),
        ("10.0.0.1:0", "10.0.0.1", 0),
        ("[::1]", "::1", 7460),
        ("[fe80::1]:65535", "fe80::1", 65535),
    ],
)
def test_parsing_and_printing(text, host, port):
    assert Address.parse(text) == (host, port) == Address.parse(str(Address(host, port)))


@pytest.mark.parametrize(
    "text", ["", ":80", "::1", "[::1", "a:port", "a:65536", "a:-1", "tcp://a:1", "a/b", "me@a", "a..b", "a b"]
)
def test_what_is_not_an_address(text):
    with pytest.raises(UsageError, match="HOST:PORT"):
        Address.parse(text)


def test_loopback_and_wildcard():
    hosts = ["localhost", "127.0.0.2", "::1", "0.0.0.0", "::", "10.0.0.1", "head"]
    assert [host for host in hosts if Address(host, 1).is_loopback] == hosts[:3]
    assert [host for host in hosts if Address(host, 1).is_wildcard] == hosts[3:5]
