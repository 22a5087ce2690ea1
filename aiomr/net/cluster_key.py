"""`cluster.pem`, the cluster's one credential: a self-signed certificate and its key, used by both ends."""

import os
import ssl
import tempfile
from pathlib import Path

from aiomr.errors import UsageError
from aiomr.net.home import home

KeyPath = str | os.PathLike[str] | None

COPY_HINT = "Copy cluster.pem from the coordinator's AIOMR_HOME to this host's, or name it with --key."


class Key:
    """The TLS contexts that admit only holders of the same file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.server = self._context(ssl.PROTOCOL_TLS_SERVER)
        self.server.num_tickets = 0
        self.client = self._context(ssl.PROTOCOL_TLS_CLIENT)

    @classmethod
    def find(cls, named: KeyPath = None, *, create: bool) -> "Key":
        """The named key, else AIOMR_KEY, else the one in AIOMR_HOME, which `create` allows to be made."""
        named = named or os.environ.get("AIOMR_KEY")
        path = Path(named).expanduser().absolute() if named else home() / "cluster.pem"
        try:
            if create and not named and not path.exists():
                write_new_key(path)
        except OSError as error:
            raise UsageError(
                f"Cannot make the cluster key {path}: {error.strerror}.",
                "Set AIOMR_HOME to a directory that you can write to, or name a key with AIOMR_KEY.",
            ) from None
        try:
            return cls(path)
        except ssl.SSLError:
            raise UsageError(f"{path} is not a cluster key.", COPY_HINT) from None
        except OSError as error:
            raise UsageError(f"Cannot use the cluster key {path}: {error.strerror}.", COPY_HINT) from None

    def _context(self, protocol: int) -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(self.path)
        context.load_verify_locations(self.path)
        return context


def write_new_key(path: Path) -> None:
    """Make a key with mode 0600. Of several processes that race to do so, one wins and all use its file."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".key-") as draft:
        draft.write(_new_pem())
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return


def _new_pem() -> bytes:
    from datetime import datetime

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "aiomr cluster")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1))  # wide enough for any host's clock
        .not_valid_after(datetime(9999, 12, 31))
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private + certificate.public_bytes(Encoding.PEM)
