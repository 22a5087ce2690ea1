"""Debian's OpenSSH and Slurm, unpacked but not installed. They appear under /usr only on the test hosts."""

import shutil

from tests.servers.launch import installed, run

PACKAGES = (
    *("openssh-server", "openssh-client", "libwrap0"),
    *("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins"),
    *("munge", "libmunge2", "libhwloc15", "liblua5.1-0"),
)


def install():
    if not shutil.which("systemd-analyze"):
        run("apt-get", "update")
        run("apt-get", "install", "--yes", "--no-install-recommends", "systemd")

    def unpack(directory):
        run("apt-get", "update")
        run("apt-get", "download", *PACKAGES, cwd=directory)
        for package in directory.glob("*.deb"):
            run("dpkg", "--extract", package, directory)
        for name in "slurmctld", "slurmd", "slurmstepd":
            (directory / "usr/sbin" / name).unlink(missing_ok=True)
            (directory / "usr/sbin" / name).symlink_to(f"{name}-wlm")

    return installed("host-programs", unpack) / "usr"
