"""Requests to S3, addressed by URL and failing with `OSError`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

CONNECTIONS = 16

_CONFIG = Config(
    connect_timeout=10,
    read_timeout=60,
    retries={"mode": "standard", "total_max_attempts": 5},
    max_pool_connections=CONNECTIONS,
    # Uploads carry Content-MD5, which every kind of S3 server checks.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class ConditionFailed(OSError):
    """The object is not the one that `IfMatch` or `IfNoneMatch` asked for."""


def parse(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def quoted(etag: str) -> str:
    return '"{}"'.format(etag.strip('"'))


class S3Client:
    def __init__(self) -> None:
        with _as_os_error("s3://"):
            self._boto = boto3.Session().client("s3", config=_CONFIG)

    def call(self, operation: str, url: str, **arguments: Any) -> Any:
        bucket, key = parse(url)
        with _as_os_error(url):
            return getattr(self._boto, operation)(Bucket=bucket, Key=key, **arguments)

    def pages(self, operation: str, url: str, **arguments: Any) -> Iterator[Any]:
        with _as_os_error(url):
            yield from self._boto.get_paginator(operation).paginate(Bucket=parse(url)[0], **arguments)

    def get(self, url: str) -> tuple[bytes, str]:
        """A small object's contents and ETag."""
        with _as_os_error(url):
            reply = self.call("get_object", url)
            return reply["Body"].read(), reply["ETag"]

    def head(self, url: str) -> Any:
        """An object's headers, or None."""
        try:
            return self.call("head_object", url)
        except FileNotFoundError:
            return None


@contextmanager
def _as_os_error(url: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        details = error.response.get("Error", {})
        message = f"S3 answered {details.get('Code', status)} ({details.get('Message', '')})"
        if status in (409, 412):
            raise ConditionFailed(errno.ESTALE, message, url) from error
        raise OSError({403: errno.EACCES, 404: errno.ENOENT}.get(status, errno.EIO), message, url) from error
    except NoCredentialsError as error:
        message = "No credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        raise OSError(errno.EACCES, message, url) from error
    except (BotoCoreError, ValueError) as error:
        raise OSError(errno.EIO, str(error), url) from error
