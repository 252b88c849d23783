"""Start an isolated single-node Slurm cluster and run a command on it: `python slurm.py DIRECTORY COMMAND...`.

Run it through `build_isolated_command`, which gives it private network, PID and mount namespaces.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={directory}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
JobCompType=jobcomp/filetxt
JobCompLoc={directory}/jobs.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ReturnToService=2
JobSubmitPlugins=lua
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""
# `--gpus` sets tres_per_job, and `--gres` sets tres_per_node.
GRES_ONLY_POLICY = """
function slurm_job_submit(job, partitions, user_id)
    if job.tres_per_job ~= nil then
        slurm.log_user("Request GPUs with --gres")
        return slurm.ERROR
    end
    return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, user_id)
    return slurm.SUCCESS
end
"""


def build_isolated_command(directory, *command):
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    return [*unshare, sys.executable, __file__, directory, *command]


def start_slurm(directory):
    config_directory = directory / "etc"
    config_directory.mkdir(parents=True)
    (config_directory / "slurm.conf").write_text(
        CONFIG.format(host=socket.gethostname().split(".")[0], directory=directory)
    )
    (config_directory / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (config_directory / "job_submit.lua").write_text(GRES_ONLY_POLICY)
    (directory / "munge.key").write_bytes(os.urandom(128))
    subprocess.run(["mount", "--bind", config_directory, "/etc/slurm"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    suffixes = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed", "log-file": "log"}
    munge_options = [f"--{option}={directory}/munge.{suffix}" for option, suffix in suffixes.items()]
    subprocess.run(["munged", "-f", *munge_options], check=True)
    for daemon in ("slurmctld", "slurmd"):
        subprocess.run([daemon, "-L", directory / f"{daemon}.log"], check=True)
    for _ in range(300):
        process = subprocess.run(["sinfo", "-h", "-o", "%T"], capture_output=True, text=True)
        if process.stdout.strip() == "idle":
            return
        time.sleep(0.2)
    sys.exit(f"The Slurm node did not reach the state 'idle'. The logs are in {directory}")


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit(
            "Not in a new PID namespace: the bind mount would mask the host's /etc/slurm. Use `build_isolated_command`."
        )
    for name in list(os.environ):
        if name.startswith(("SLURM", "SBATCH", "SRUN", "SQUEUE", "SCANCEL")):
            del os.environ[name]
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    start_slurm(Path(sys.argv[1]))
    command_process = subprocess.Popen(sys.argv[2:])
    while True:  # PID 1 must reap every orphaned process
        pid, wait_status = os.wait()
        if pid == command_process.pid:
            sys.exit(os.waitstatus_to_exitcode(wait_status))
