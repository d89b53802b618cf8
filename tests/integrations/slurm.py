"""Runs one job on a Slurm of one node: `FOLDER SBATCH_ARGUMENTS`.

Slurm's daemons listen on every address, so this runs only where there is nothing but loopback.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil

assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"]
folder = Path(sys.argv[1])
(folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost=localhost
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
MpiDefault=none
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost CPUs=2
PartitionName=all Nodes=localhost Default=YES
""")
(folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would ask systemd for a scope
os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
# getaddrinfo finds no address at all on a machine that has only 127.0.0.1.
subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
with ExitStack() as stack:
    for daemon in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]):
        stack.callback(stack.enter_context(subprocess.Popen(daemon)).terminate)
    job = subprocess.run(["sbatch", "--wait", *sys.argv[2:]], cwd=folder, timeout=150)
sys.exit(job.returncode)
