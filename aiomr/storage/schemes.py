"""URL schemes, and the registry of the backends that serve them."""

import os
import re
from collections.abc import Callable

from aiomr.errors import UsageError
from aiomr.storage.backend import Backend, redacted
from aiomr.storage.backends.local import LocalBackend

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_SCHEME_HINTS = {
    "s3a": "Write it as s3://BUCKET/KEY.",
    "s3n": "Write it as s3://BUCKET/KEY.",
    "hdfs": "Write it as webhdfs://HOST:PORT/PATH, with the NameNode's HTTP port (usually 9870).",
}


def _s3() -> Backend:
    try:
        from aiomr.storage.backends.s3 import S3Backend
    except ModuleNotFoundError as error:
        raise UsageError(
            f"s3:// needs the package {error.name}, which is not installed.",
            "Install aiomr with its extra [s3], or run `pip install boto3`, here and on every worker.",
        ) from None
    return S3Backend()


def _webhdfs() -> Backend:
    from aiomr.storage.backends.webhdfs import WebHDFSBackend

    return WebHDFSBackend()


def _through_fsspec(url: str, scheme: str) -> Backend:
    def refusal(reason: str, hint: str) -> UsageError:
        return UsageError(f"Cannot use {redacted(url)}: {reason}.", hint)

    if scheme in _SCHEME_HINTS:
        raise refusal("aiomr reaches that storage by another scheme", _SCHEME_HINTS[scheme])
    known = ", ".join(f"{name}://" for name in sorted([*_factories, "aiomr"]) if name != "file")
    everywhere = "here and on every worker"
    try:
        import fsspec

        from aiomr.storage.backends.fsspec import FsspecBackend, HTTPBackend
    except ModuleNotFoundError:
        hint = f"It has {known}. For other stores, install aiomr with its extra [fsspec], {everywhere}."
        raise refusal(f"aiomr does not know {scheme}://", hint) from None
    if scheme == "memory":
        raise refusal("tasks do not share this process's memory", "Give the pairs or the frame as the input.")
    try:
        fsspec.get_filesystem_class(scheme)
    except ValueError:
        hint = f"Use a local path, one of {known}, or a scheme that fsspec knows."
        raise refusal(f"aiomr does not know {scheme}://", hint) from None
    except ImportError as error:
        raise refusal(f"fsspec lacks the package for {scheme}://", f"{error}, {everywhere}.") from None
    return HTTPBackend() if scheme in ("http", "https") else FsspecBackend()


_factories: dict[str, Callable[[], Backend]] = {
    "file": LocalBackend,
    "s3": _s3,
    "webhdfs": _webhdfs,
}
_backends: dict[str, Backend] = {}
os.register_at_fork(after_in_child=_backends.clear)  # a child must not share its parent's connections


def register(scheme: str, factory: Callable[[], Backend]) -> None:
    """Serve `scheme://` URLs by `factory()`, which each process calls once, on first use."""
    _factories[scheme] = factory
    _backends.pop(scheme, None)


def scheme_of(url: str) -> str:
    match = _SCHEME.match(url)
    return match[1].lower() if match else "file"


def is_local(url: str | os.PathLike[str]) -> bool:
    return scheme_of(os.fspath(url)) == "file"


def shared_backend(url: str) -> Backend:
    """The backend of a scheme that means the same to every client: all but `aiomr://`."""
    scheme = scheme_of(url)
    if scheme not in _backends:
        _backends[scheme] = _factories[scheme]() if scheme in _factories else _through_fsspec(url, scheme)
    return _backends[scheme]


def absolute(path: str, base: str | os.PathLike[str] | None = None) -> str:
    """The URL that `path` means, in any process. The last name is not resolved: it shows the compression."""
    if match := _SCHEME.match(path):
        scheme, rest = match[1].lower(), path[match.end() :]
        if scheme != "file":
            return f"{scheme}://{rest}"
        path = rest
    directory, name = os.path.split(os.path.join(base or "", os.path.expanduser(path)))
    if name in ("", ".", ".."):
        return os.path.realpath(os.path.join(directory, name))
    return os.path.join(os.path.realpath(directory), name)
