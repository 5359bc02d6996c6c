"""A real one-node Slurm that listens on loopback only, and keeps its state in a temporary folder.

Usage: python tests/support/slurm_cluster.py [COMMAND...]

It runs the command, by default a shell, with SLURM_CONF set, and then stops the cluster.
It needs Debian's slurmctld, slurmd, slurm-client and munge. A job in the partition `urgent` preempts those in
`cancel` and `requeue`, in the way that their names say.
"""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
CONFIG = """
ClusterName=vislab
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10  # also how long a requeued job waits
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2
SlurmdParameters=config_overrides
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=requeue Nodes=ALL PreemptMode=REQUEUE Default=YES
PartitionName=cancel Nodes=ALL PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PreemptMode=OFF PriorityTier=2
"""


def wait_until(condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"It did not happen within {seconds} s.")
        time.sleep(0.5)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def daemon(folder: Path, *command: str) -> Iterator[None]:
    with (folder / f"{command[0]}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def cluster() -> Iterator[Path]:
    """Start the cluster, and yield the file that SLURM_CONF must name."""
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        raise RuntimeError(f"Install slurmctld, slurmd, slurm-client and munge. Not on the PATH: {missing}")
    address = socket.gethostbyname(socket.gethostname())  # on which Slurm will listen
    if not ipaddress.ip_address(address).is_loopback:
        raise RuntimeError(f"This machine's name stands for {address}, so Slurm would not keep to loopback.")

    with tempfile.TemporaryDirectory(prefix="slurm-") as scratch, ExitStack() as daemons:
        folder, config = Path(scratch), Path(scratch, "slurm.conf")
        folder.chmod(0o755)  # as munge demands of its socket's folder
        names = {"folder": folder, "host": socket.gethostname().partition(".")[0], "user": getpass.getuser()}
        config.write_text(CONFIG.format(**names, controller_port=free_port(), node_port=free_port()))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))

        def output(*command: str) -> str:
            environment = os.environ | {"SLURM_CONF": str(config)}
            return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip()

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = ("munged", "--foreground", f"--socket={folder}/munge.socket", "--origin=127.0.0.1", *files)
        try:
            daemons.enter_context(daemon(folder, *munged))
            wait_until((folder / "munge.socket").exists, 30)
            for program in ("slurmctld", "slurmd"):
                daemons.enter_context(daemon(folder, program, "-D", "-f", str(config)))
            wait_until(lambda: output("sinfo", "--noheader", "--format=%T") == "idle", 30)
        except TimeoutError:
            logs = "".join(log.read_text() for log in folder.glob("*.log"))
            raise RuntimeError(f"The cluster did not start.\n{logs}") from None
        try:
            yield config
        finally:
            output("scancel", f"--user={names['user']}")
            wait_until(lambda: not output("squeue", "--noheader"), 60)


if __name__ == "__main__":
    with cluster() as config:
        command = sys.argv[1:] or [os.environ.get("SHELL", "sh")]
        sys.exit(subprocess.call(command, env=os.environ | {"SLURM_CONF": str(config)}))
