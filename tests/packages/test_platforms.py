"""Hosts of other platforms get wheels that fit them."""

import zipfile

import pytest
from packaging.tags import platform_tags

from aiomr import ClusterError
from aiomr.launch.installation import Installation
from aiomr.packages.distributions import installed
from aiomr.packages.environments import LocalEnvironment
from aiomr.packages.platforms import Platform
from aiomr.packages.requirements import Requirements, closure, own_requirements
from aiomr.packages.wheels import runs_on, wheel_path, wheels_of
from aiomr.version import THIS_PYTHON, VERSION
from tests.packages.conftest import write_wheel

OTHER, OTHER_TAG = Platform.parse("aarch64 musl 1.2"), "musllinux_1_1_aarch64"


def test_tags_fit_as_the_packaging_library_says():
    here, fitting = Platform.here(), {tag for tag in platform_tags() if not tag.startswith("linux_")}
    others = {"manylinux_2_99_x86_64", "manylinux2014_s390x", "macosx_11_0_arm64", "win_amd64", OTHER_TAG}
    assert {tag for tag in fitting | others if here.runs_tag(tag)} == fitting
    assert not Platform.parse("x86_64 glibc 2.17").runs_tag("manylinux_2_28_x86_64")


def test_a_job_brings_the_same_versions_for_another_platform(registry):
    for tag in next(tag for tag in platform_tags() if "many" in tag), OTHER_TAG:
        write_wheel(registry, "native", "1.0", ["gear; platform_machine == 'aarch64'"], f"py3-none-{tag}")
    write_wheel(registry, "native", "2.0", tag=f"py3-none-{OTHER_TAG}")
    environment = LocalEnvironment.find(Requirements.read([["native"]]), print)
    names = {wheel.name for wheel in wheels_of(environment, OTHER, print)}
    assert names == {f"native-1.0-py3-none-{OTHER_TAG}.whl", "gear-1.0-py3-none-any.whl"}


def test_up_brings_what_fits_or_says_what_is_missing(registry, tmp_path):
    installation, said = Installation(LocalEnvironment.find(Requirements(), print), tmp_path), []
    with pytest.raises(ClusterError, match=r"It is aarch64 musl 1\.2, for which aiomr cannot get"):
        installation.wheels_for(OTHER, said.append)
    native = [d for d in closure(own_requirements(), installed()) if not runs_on(d, OTHER)]
    for distribution in native:
        write_wheel(
            registry, distribution.name.replace("-", "_"), distribution.version, tag=f"py3-none-{OTHER_TAG}"
        )
    own, *others = installation.wheels_for(OTHER, said.append)
    assert {wheel.name.rpartition("-")[2] for wheel in others} == {"any.whl", f"{OTHER_TAG}.whl"}
    with zipfile.ZipFile(wheel_path(own.id)) as archive:
        assert {name.rpartition(".")[2] for name in archive.namelist()} & {"so", "py"} == {"py"}
    assert "plain Python data path" in said.pop()
    abi = f"cp{THIS_PYTHON.replace('.', '')}"
    compiled = write_wheel(tmp_path, "aiomr", VERSION, tag=f"{abi}-{abi}-{OTHER_TAG}")
    assert (installation.wheels_for(OTHER, said.append)[0].name, said) == (compiled.name, [])
