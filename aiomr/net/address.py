"""`HOST[:PORT]`, with an IPv6 host in brackets."""

import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from aiomr.errors import UsageError

DEFAULT_PORT = 7460


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> "Address":
        try:
            parts = urlsplit(f"//{text.strip()}")
            extra = parts.path or parts.query or parts.fragment or parts.username or " " in parts.netloc
            if parts.hostname and not extra:
                parts.hostname.encode("idna")
                return cls(parts.hostname, default_port if parts.port is None else parts.port)
        except ValueError:
            pass
        raise UsageError(
            f"{text!r} is not an address.", "Write HOST or HOST:PORT, and an IPv6 host as [::1]."
        )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")
