"""Test hosts that are whole machines: each has its own name, processes, home, /tmp and /run, and no registry.

The one called `desk` is the user's. The others cannot see this checkout, unless they run Slurm.
"""

import os
import shlex
import subprocess
import sys
import venv
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from aiomr.launch.installation import Installation
from aiomr.packages import installer
from aiomr.packages.environments import LocalEnvironment, uv_path
from aiomr.packages.platforms import Platform
from aiomr.packages.requirements import Requirements
from aiomr.packages.wheels import wheel_path
from tests.cluster import ROOT, is_gone, wait_until
from tests.namespaces import Network
from tests.servers import host_programs

NODES = "n1", "n2", "n3"
BARE_PYTHON = str(Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}"))
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_BOOT = """
hostname "$1"
mount -t overlay overlay -o "lowerdir=$2/etc:/etc" /etc
mount -t overlay overlay -o "lowerdir=$3:/usr" /usr
mount -t tmpfs run /run
mkdir /run/sshd /run/munge /run/slurmd /run/home /run/tmp
echo
while :; do sleep 3600 & wait; done
"""
_SSHD = """
HostKey {directory}/host_key
AuthorizedKeysFile {directory}/client_key.pub
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM no
StrictModes no
PermitUserRC no
SetEnv HOME=/run/home TMPDIR=/run/tmp PATH={path}
"""
_SSH = """
IdentityFile {directory}/client_key
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile {directory}/known_hosts
GlobalKnownHostsFile /dev/null
StrictHostKeyChecking yes
"""
_SLURM = """
ClusterName=test
SlurmctldHost=desk
SlurmUser=root
AuthType=auth/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
MailProg=/bin/true
StateSaveLocation=/run/slurmd
SlurmdSpoolDir=/run/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
NodeName=n[1-3] CPUs=2 RealMemory=2000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Machine:
    def __init__(self, stack, name, host, directory):
        self.name, self.ip, self._directory = name, host.ip, directory
        isolate = "unshare", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"
        boot = "bash", "-ec", _BOOT, "boot", name, directory, host_programs.install()
        keeper = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *host.prefix, *isolate, *boot], stdout=subprocess.PIPE
        )
        stack.enter_context(keeper)
        stack.callback(keeper.kill)
        assert keeper.stdout.readline(), f"{name} did not boot"
        (self._init,) = psutil.Process(keeper.pid).children()
        self.variables = {
            "PATH": SYSTEM_PATH,
            "HOME": "/run/home",
            "TMPDIR": "/run/tmp",
            "SLURM_CONF": str(directory / "slurm.conf"),
            "UV_OFFLINE": "1",
        }

    def command(self, *words, cwd="/", **variables):
        enter = "nsenter", f"--target={self._init.pid}", "--net", "--uts", "--mount", "--pid"
        assignments = (f"{name}={value}" for name, value in (self.variables | variables).items())
        return [*enter, "env", "-i", f"--chdir={cwd}", *assignments, *map(str, words)]

    def run(self, *words, expect=0, input="", **options):
        """With `expect=None`, any status will do."""
        command = self.command(*words, **options)
        done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=150)
        assert expect in (None, done.returncode), f"{words} gave {done.returncode}:\n{done.stderr}"
        return done

    def start(self, *words, **options):
        """It ends with the machine, at the latest. Returns its log."""
        log = self._directory / f"{self.name}-{Path(words[0]).name}-{os.urandom(2).hex()}.log"
        self.run("sh", "-c", f"setsid -f {shlex.join(map(str, words))} >{log} 2>&1 </dev/null", **options)
        return log

    def path(self, path):
        """A path by which the test sees what this machine sees at `path`."""
        return Path(f"/proc/{self._init.pid}/root{path}")

    def processes(self, word="aiomr"):
        """Those of Python that have the word in their command."""
        found, own = [], os.readlink(f"/proc/{self._init.pid}/ns/pid")
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_here = os.readlink(f"/proc/{process.pid}/ns/pid") == own and not is_gone(process)
                if is_here and word in " ".join(process.cmdline()) and "python" in process.exe():
                    found.append(process)
        return found

    def crash(self):
        """Kill all of aiomr's processes at once."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def machines(directory):
    """Yields the network, and the machines by name."""
    with Network("desk", *NODES) as network, ExitStack() as stack:
        (etc := directory / "etc").mkdir()
        hosts = "".join(f"{host.ip} {name}\n" for name, host in network.items())
        (etc / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
        (etc / "resolv.conf").touch()
        (etc / "nsswitch.conf").write_text("hosts: files\npasswd: files\ngroup: files\n")
        users = "root:*:0:0::/run/home:/bin/bash", "sshd:*:990:65534::/run/sshd:/bin/false"
        (etc / "passwd").write_text("\n".join([*users, "nobody:*:65534:65534::/:/bin/false", ""]))
        (etc / "ssh").mkdir()
        (etc / "ssh/ssh_config").write_text(_SSH.format(directory=directory))
        yield network, {name: Machine(stack, name, host, directory) for name, host in network.items()}


def start_sshd(directory, site):
    desk = site["desk"]
    for name in "host_key", "client_key":
        desk.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / name)
    (directory / "known_hosts").write_text(f"{','.join(NODES)} {(directory / 'host_key.pub').read_text()}")
    venv.create(bare := directory / "bare", symlinks=True)  # a Python with no packages
    (directory / "sshd.conf").write_text(_SSHD.format(directory=directory, path=f"{bare}/bin:{SYSTEM_PATH}"))
    for name in NODES:
        for hidden in ROOT / "aiomr", directory / "user":
            site[name].run("mount", "-t", "tmpfs", "empty", hidden)
        site[name].run("/usr/sbin/sshd", "-f", directory / "sshd.conf", "-E", directory / f"{name}-sshd.log")
    for name in NODES:
        wait_until(lambda name=name: desk.run("ssh", name, "true", expect=None).returncode == 0, "sshd")


def start_slurm(directory, site):
    (directory / "slurm.conf").write_text(_SLURM)
    (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (key := directory / "munge.key").write_bytes(os.urandom(128))
    key.chmod(0o400)
    for machine in site.values():
        files = f"--key-file={key}", "--log-file=/run/munge/log", "--seed-file=/run/munge/seed"
        machine.run("munged", "--force", *files)
        machine.start("slurmctld" if machine.name == "desk" else "slurmd", "-D")
    idle = "sinfo", "--noheader", "--states=idle", "--format=%D"
    wait_until(lambda: site["desk"].run(*idle, expect=None).stdout.strip() == "3", "Slurm's nodes")


def install_for_user(directory, *packages):
    """A virtual environment of only aiomr and these packages. Returns its `aiomr` command."""
    wanted = LocalEnvironment.find(Requirements.read([list(packages)]), print)
    wheels = Installation(wanted, None).wheels_for(Platform.here(), print)
    directory.mkdir(exist_ok=True)
    installer.install_wheels(
        uv_path(), directory / "venv", {wheel.name: wheel_path(wheel.id) for wheel in wheels}
    )
    return directory / "venv/bin/aiomr"
