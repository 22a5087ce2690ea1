"""A folder of small wheels stands in for a registry, and uv may use no other."""

import base64
import hashlib
import zipfile

import pytest


def _record_line(member, text):
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
    return f"{member},sha256={digest},{len(text)}\n"


def write_wheel(directory, name, version, requires=(), tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"VERSION = {version!r}\nTAG = {tag!r}\ndef main(): print('tool', VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {line}\n" for line in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name}-tool = {name}:main\n",
        f"{name}-{version}.data/data/share/{name}.txt": "data",
    }
    with zipfile.ZipFile(path := directory / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
        wheel.writestr(
            f"{info}/RECORD", "".join(map(_record_line, files, files.values())) + f"{info}/RECORD,,\n"
        )
    return path


@pytest.fixture(autouse=True)
def registry(tmp_path, monkeypatch):
    (directory := tmp_path / "registry").mkdir()
    for version in "1.0", "2.0":
        write_wheel(directory, "gadget", version, ["gear"])
    write_wheel(directory, "gear", "1.0")
    monkeypatch.setenv("UV_FIND_LINKS", str(directory))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    return directory
