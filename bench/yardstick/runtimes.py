"""The runtimes that are compared: installing the peers, building a program for each, and running it.

Every job runs in a network namespace that has only a loopback device.
"""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

PEER_HOME = Path(os.environ.get("PEERS", Path(tempfile.gettempdir()) / "peers"))
CONDA_PEERS = {"ompi": "openmpi>=5", "mpich": "mpich>=5"}
PEERS = [*CONDA_PEERS, *(["intel"] if platform.machine() == "x86_64" else [])]
PROGRESS_CASES = ["idup_left", "irecv_left", "iallreduce_left", "busy_target", "waiting_cpu"]
FAULT_CASES = ["revoke", "revoke_1000", "agree", "shrink_use", "recover"]
ISOLATED = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"]),
            "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
LIMIT_S = 15


@dataclass
class Setup:
    runtime: str
    flags: str
    env: str = ""


def setups(case: str, ranks: int, nodes: int) -> list[Setup]:
    ompi = "--allow-run-as-root --oversubscribe --mca btl_tcp_if_include lo"
    hydra = "-launcher fork -hosts 127.0.0.1"
    path = "self,tcp" if nodes > 1 else "self,sm"
    ucx = f"UCX_TLS={path} UCX_NET_DEVICES=lo"
    no_shared_windows = ",sm" if nodes > 1 else ""
    ob1 = f"{ompi} --mca pml ob1 --mca btl {path} --mca osc ^ucx{no_shared_windows}"
    ours = f"--nodes {nodes}"
    if case in FAULT_CASES:  # Of the peers, only Open MPI's ob1 runs these.
        return [Setup("ompi", f"{ob1} --with-ft ulfm"), Setup("ours", f"{ours} --with-ft ulfm")]

    mpich_env = ucx + (" MPIR_CVAR_NOLOCAL=1" if nodes > 1 else "")
    bind = " -bind-to core" if ranks <= len(os.sched_getaffinity(0)) else ""
    hydras = [
        Setup("mpich", hydra + bind, f"{mpich_env} MPIR_CVAR_CH4_NETMOD=ucx"),
        Setup("mpich", hydra + bind,
              f"{mpich_env} MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo"),
        *([Setup("intel", hydra, "I_MPI_FABRICS=shm")] if nodes == 1 else []),
    ]
    if case in PROGRESS_CASES:
        threads = " MPIR_CVAR_ASYNC_PROGRESS=1 I_MPI_ASYNC_PROGRESS=1"
        hydras += [replace(setup, flags=hydra, env=setup.env + threads) for setup in hydras]
    return [
        Setup("ompi", ob1),
        Setup("ompi", f"{ompi} --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any "
              f"--mca btl {path} --mca osc ^rdma{no_shared_windows}", ucx),
        *hydras,
        Setup("ours", ours),
    ]


def peer_prefix(name: str) -> Path:
    prefix = PEER_HOME / name
    if (prefix / "bin/mpicc").exists():
        return prefix
    steps: list[list[str | Path]]
    if name in CONDA_PEERS:
        steps = [["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge",
                  CONDA_PEERS[name]]]
    else:
        steps = [[sys.executable, "-m", "venv", prefix],
                 [prefix / "bin/pip", "-q", "install", "impi-rt", "impi-devel"]]
    for step in steps:
        subprocess.run(step, check=True, stdout=subprocess.DEVNULL)
    return prefix


def environment(prefix: Path) -> dict[str, str]:
    return {**os.environ, "OMPI_CC": "gcc", "MPICH_CC": "gcc", "I_MPI_ROOT": str(prefix),
            "PATH": f"{prefix}/bin:{os.environ['PATH']}"}


def add_options(parser: argparse.ArgumentParser, rounds: int) -> None:
    parser.add_argument("--ours", type=Path, help="prefix with bin/mpicc and bin/mpiexec")
    parser.add_argument("--peers", default=",".join(PEERS), help="a quicker subset; '' for none")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--nodes", type=int, default=1,
                        help="above 1, ranks talk over loopback TCP; use one rank a node")
    parser.add_argument("--rounds", type=int, default=rounds)


def build(source: Path, folder: Path, args: argparse.Namespace) -> dict[str, Path]:
    """Makes a program in `folder` for each chosen runtime, under its name. Gives their prefixes."""
    prefixes = {name: peer_prefix(name) for name in PEERS if name in args.peers.split(",")}
    if args.ours:
        prefixes["ours"] = args.ours.resolve()
    for name, prefix in prefixes.items():
        subprocess.run([prefix / "bin/mpicc", "-O2", "-w", source, "-o", folder / name,
                        f"-Wl,-rpath,{prefix}/lib"], env=environment(prefix), check=True)
    return prefixes


def launch(setup: Setup, prefix: Path, ranks: int, program: Path, *words: str) -> list[list[str]]:
    """The figures on each line that starts with the first of `words`, until the job ends or is late."""
    command: list[str | Path]
    command = [*ISOLATED, "env", *setup.env.split(), prefix / "bin/mpiexec", "-n", str(ranks),
               *setup.flags.split(), program, *words]
    with tempfile.TemporaryFile("w+") as output:
        job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output,
                               stderr=subprocess.DEVNULL, env=environment(prefix),
                               cwd=program.parent, start_new_session=True)
        signals = iter([signal.SIGTERM])
        signal.signal(signal.SIGALRM, lambda *_: os.killpg(job.pid, next(signals, signal.SIGKILL)))
        signal.setitimer(signal.ITIMER_REAL, LIMIT_S, 3)
        job.wait()
        signal.setitimer(signal.ITIMER_REAL, 0)
        output.seek(0)
        return [line.split()[1:] for line in output if line.startswith(words[0] + " ")]
