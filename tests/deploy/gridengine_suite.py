"""Launching under the real Grid Engine, from the tarball. It runs inside `with-grid-engine`."""

import os
import unittest
from pathlib import Path

from harness import (
    HERE,
    LIMIT_S,
    SURVIVE,
    SURVIVED,
    Job,
    main,
    processes,
    quote,
    scratch,
    shell,
    unpack,
    until,
)


def setUpModule() -> None:
    assert "with-hosts" in Path("/proc/1/cmdline").read_text(), "this suite is only for a private cluster"
    os.chdir(scratch())
    unpack(Path.cwd() / "prefix")
    shell(f"mpicc {quote(HERE / 'probe.c')} -o probe; mpicc {quote(SURVIVE)} -o survive")


def submit(script: str) -> Job:
    """A job on all three nodes, which has only the environment that Grid Engine gives it. It prints to `log`."""
    Path("job").write_text(f"set -e\nPATH={Path.cwd()}/prefix/bin:$PATH\n{script}\n")
    Path("log").write_text("")
    return Job("qsub -sync y -cwd -pe mpi 6 -masterq main@node1 -j y -o log job")


class Allocation(unittest.TestCase):
    def tearDown(self) -> None:
        until(lambda: not processes("outrigger", "mpiexec", "probe", "survive"), "the job's processes have gone")

    def test_jobs_fill_the_slots_and_grid_engine_starts_their_daemons(self) -> None:
        ancestors = "p=$$; while [ $p -gt 1 ]; do cat /proc/$p/comm; p=$(sed -n 's/^PPid:.//p' /proc/$p/status); done"
        submit(f"""mpiexec ./probe where >where
            mpiexec -H node2 sh -c {quote(ancestors)} >ancestors
            mpiexec -np 4 --with-ft ulfm ./survive >survived
            outrigger check >check
            cut -d " " -f 1 $PE_HOSTFILE >hosts""").finish()
        hosts = Path("hosts").read_text().split()
        blocks = [f"{rank} {hosts[rank // 2]} 2 {(rank - 1) % 6}" for rank in range(6)]
        self.assertEqual(sorted(Path("where").read_text().splitlines()), blocks, Path("log").read_text())
        self.assertIn("sge_shepherd", Path("ancestors").read_text())
        self.assertEqual(Path("survived").read_text(), SURVIVED)
        self.assertIn("node3", Path("check").read_text())

    def test_deleting_the_job_ends_it_on_every_node(self) -> None:
        job = submit("mpiexec ./probe be-warned")
        until(lambda: "ready" in Path("log").read_text() or job.process.poll() is not None, "the ranks run")
        self.assertEqual(len(processes("probe")), 6)
        shell("qdel -u root")
        job.process.wait(LIMIT_S)


if __name__ == "__main__":
    main()
