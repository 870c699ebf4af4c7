"""Launching under the real Grid Engine, from the tarball. It runs inside `with-grid-engine`."""

import os
import unittest
from pathlib import Path

from harness import HERE, SURVIVE, SURVIVED, Job, main, processes, quote, scratch, shell, unpack, until

BLOCKS = ["0 node1 2 5", "1 node1 2 0", "2 node2 2 1", "3 node2 2 2", "4 node3 2 3", "5 node3 2 4"]


def setUpModule() -> None:
    assert "with-hosts" in Path("/proc/1/cmdline").read_text(), "this suite is only for a private cluster"
    os.chdir(scratch())
    unpack(Path.cwd() / "prefix")
    shell(f"mpicc {quote(HERE / 'probe.c')} -o probe; mpicc {quote(SURVIVE)} -o survive")


def submit(script: str) -> Job:
    """A job on all three nodes, which has only the environment that Grid Engine gives it. It prints to `log`."""
    Path("job").write_text(f"set -e\nPATH={Path.cwd()}/prefix/bin:$PATH\n{script}\n")
    Path("log").write_text("")
    return Job("qsub -sync y -cwd -pe mpi 6 -masterq all@node1 -j y -o log job")


class Allocation(unittest.TestCase):
    def tearDown(self) -> None:
        until(lambda: not processes("outrigger", "mpiexec", "probe", "survive"), "the job's processes have gone")

    def test_jobs_fill_the_slots_and_grid_engine_starts_their_daemons(self) -> None:
        ancestors = "p=$$; while [ $p -gt 1 ]; do cat /proc/$p/comm; p=$(sed -n 's/^PPid:.//p' /proc/$p/status); done"
        submit(f"""mpiexec ./probe where >where
            mpiexec -H node2 sh -c {quote(ancestors)} >ancestors
            mpiexec -np 4 --with-ft ulfm ./survive >survived
            outrigger check >check""").finish()
        self.assertEqual(sorted(Path("where").read_text().splitlines()), BLOCKS, Path("log").read_text())
        self.assertIn("sge_shepherd", Path("ancestors").read_text())
        self.assertEqual(Path("survived").read_text(), SURVIVED)
        self.assertIn("node3", Path("check").read_text())

    def test_deleting_the_job_ends_it_on_every_node(self) -> None:
        job = submit("mpiexec ./probe be-warned")
        until(lambda: "ready" in Path("log").read_text() or job.process.poll() is not None, "the ranks run")
        self.assertEqual(len(processes("probe")), 6)
        shell("qdel -u root")
        job.finish(None)


if __name__ == "__main__":
    main()
