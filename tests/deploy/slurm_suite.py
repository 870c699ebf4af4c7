"""Launching under the real Slurm, from the tarball. It runs inside `with-slurm`."""

import os
import sys
import unittest
from pathlib import Path

from harness import (
    AWKWARD,
    HERE,
    SURVIVE,
    SURVIVED,
    Job,
    lines,
    main,
    processes,
    quote,
    scratch,
    shell,
    unpack,
    until,
)

BLOCKS = ["0 node1 2 3", "1 node1 2 0", "2 node2 2 1", "3 node2 2 2"]
SALLOC = "salloc --quiet --nodes 2 --ntasks-per-node 2"
SRUN = "srun --mpi=pmi2 --nodes 2"
EXAMPLES = "prefix/share/outrigger/examples"

# With one task on a node, a PID namespace does what proctrack/cgroup does: the task's end kills all it began.
CONTAINED = "unshare --pid --fork --mount-proc sh -c '\"$@\"; exit' -"


def setUpModule() -> None:
    assert "with-slurm" in Path("/proc/1/cmdline").read_text(), "this suite is only for a private cluster"
    os.chdir(scratch())
    unpack(Path.cwd() / "prefix")
    shell(f"mpicc {quote(HERE / 'probe.c')} -o probe; mpicc {quote(SURVIVE)} -o survive")


class Case(unittest.TestCase):
    def tearDown(self) -> None:
        self.addCleanup(shell, "scancel --quiet --signal KILL --full --user root")
        until(lambda: not processes("outrigger", "mpiexec", "probe", "survive", "srun"), "the job's processes have gone")

    def warn(self, command: str) -> None:
        job = Job(command)
        job.await_output("ready")
        shell("scancel --signal USR1 $(squeue -h -t running -o %i)")
        self.assertEqual(sorted(job.finish().splitlines()), [*BLOCKS, "ready"])


class Allocation(Case):
    def test_mpiexec_finds_the_nodes_and_their_tasks(self) -> None:
        self.assertEqual(lines(f"{SALLOC} mpiexec ./probe where"), BLOCKS)
        self.assertEqual(lines(f"{SALLOC} mpiexec -ppn 1 ./probe where"), ["0 node1 1 1", "1 node2 1 0"])
        self.assertEqual(lines(f"{SALLOC} --cpus-per-task 2 mpiexec -n 3 hostname"), ["node1", "node1", "node2"])

    def test_words_arrive_exactly_and_variables_of_a_node_are_its_own(self) -> None:
        script, text = quote('printf "%s|" "$SLURMD_NODENAME" "$1" "$PLAIN"'), quote(AWKWARD)
        output = shell(f"{SALLOC} env SLURMD_NODENAME=node1 PLAIN={text} mpiexec -H node2 sh -c {script} - {text}")
        self.assertEqual(output, f"node2|{AWKWARD}|{AWKWARD}|")

    def test_a_host_outside_the_allocation_is_named(self) -> None:
        shell("salloc -w node1 mpiexec -H node2 hostname", 1, "can't start a daemon on node2: srun exited")

    def test_a_warning_signal_reaches_the_ranks_and_spares_the_daemons(self) -> None:
        self.warn(f"{SALLOC} mpiexec ./probe be-warned")

    def test_ranks_get_time_for_a_checkpoint_when_slurm_signals_the_whole_step(self) -> None:
        script = quote("trap caught=1 TERM; echo ready; until [ $caught ]; do sleep 0.05; done; sleep 0.5; echo saved")
        job = Job(f"{SALLOC} mpiexec sh -c {script}")
        job.await_output("ready\n" * 4)
        shell("scancel --signal TERM $(squeue -h -t running -o %i)")
        self.assertEqual(job.finish(143, "got SIGTERM").count("saved"), 4)

    def test_the_example_outlives_a_node_that_slurm_takes_down(self) -> None:
        output = Path("node-down.out")
        job = Job(f"sbatch --parsable --output {output} {EXAMPLES}/mpiexec.sbatch ./probe outlive")
        number = job.finish().strip()
        until(lambda: output.exists() and "ready" in output.read_text(), "the job runs")
        self.addCleanup(until, lambda: shell("sinfo -h -o '%D %t'") == "2 idle\n", "both nodes are idle")
        # This is refused if the node has come back by itself.
        self.addCleanup(shell, "scontrol update nodename=node2 state=resume || true")
        shell("scontrol update nodename=node2 state=down reason=test")
        until(lambda: "JobState=RUNNING" not in shell(f"scontrol show job {number}"), "the job ends")
        self.assertIn("2 of 4 are left", output.read_text())
        self.assertIn("ExitCode=0:0", shell(f"scontrol show job {number}").split())


class Direct(Case):
    def test_tasks_become_one_job_in_any_distribution(self) -> None:
        self.assertEqual(lines(f"{SRUN} --ntasks-per-node 2 ./probe where"), BLOCKS)
        cyclic = ["0 node1 2 3", "1 node2 2 0", "2 node1 2 1", "3 node2 2 2"]
        self.assertEqual(lines(f"{SRUN} --ntasks-per-node 2 --distribution cyclic ./probe where"), cyclic)
        self.assertEqual(lines("srun --mpi=pmi2 -w node2 -n 2 ./probe where"), ["0 node2 2 1", "1 node2 2 0"])
        self.assertEqual(lines("srun --mpi=pmi2 -w node2 -n 1 ./probe where"), ["0 node2 1 0"])

    def test_in_an_interactive_shell_a_program_runs_alone_and_srun_still_makes_a_job(self) -> None:
        Path("typed").write_text(f"./probe where >alone; {SRUN} --overlap --ntasks-per-node 2 ./probe where >job")
        terminal, its_side = os.openpty()
        self.addCleanup(os.close, terminal)
        self.addCleanup(os.close, its_side)
        shell(f"exec <>{os.ttyname(its_side)} >&0\n"
              f"{SRUN} --ntasks-per-node 2 --pty sh -c '[ $PMI_RANK != 0 ] || . ./typed'")
        self.assertEqual((lines("cat alone"), lines("cat job")), (["0 node1 1 0"], BLOCKS))

    def test_the_library_with_the_abi_of_mpich_finds_the_program_of_its_prefix(self) -> None:
        script = ("import ctypes; mpi = ctypes.CDLL('prefix/lib/mpich/libmpi.so.12');"
                  "print(mpi.MPI_Init(None, None), mpi.MPI_Finalize())")
        self.assertEqual(lines(f"{SRUN} env PATH= {quote(sys.executable)} -c {quote(script)}"), ["0 0"] * 2)

    def test_a_task_keeps_its_exit_status(self) -> None:
        shell(f"{SRUN} ./probe fail 1", 3)

    def test_a_node_whose_last_task_ends_has_handed_on_all_it_held(self) -> None:
        for sender in (0, 1):
            self.assertEqual(shell(f"{SRUN} {CONTAINED} ./probe hand-over {sender}"), "got 300\n")

    def test_a_finalized_task_outlives_a_node_whose_last_task_skips_its_exit_handlers(self) -> None:
        for rank in (0, 1):
            self.assertEqual(shell(f"{SRUN} {CONTAINED} ./probe outstay {rank}"), "the result\n")

    def test_an_abort_by_the_last_task_of_a_node_ends_a_fault_tolerant_job(self) -> None:
        for rank in (0, 1):
            shell(f"OUTRIGGER_WITH_FT=ulfm {SRUN} {CONTAINED} ./probe abort {rank}", None, "aborted the job with code 7")

    def test_a_death_ends_the_job(self) -> None:
        output = shell(f"{SRUN} --ntasks-per-node 2 ./survive", None, "rank 1 on node1 has died; ending the job")
        self.assertEqual(output, "")

    def test_the_example_outlives_a_rank(self) -> None:
        output = shell(f"{SALLOC} sh {EXAMPLES}/srun.sbatch ./survive", 137, "the job goes on")
        self.assertEqual(output, SURVIVED)

    def test_a_job_outlives_a_daemon_that_dies_with_its_last_task(self) -> None:
        job = Job(f"OUTRIGGER_WITH_FT=ulfm {SRUN} {CONTAINED} ./probe outlive")
        job.await_output("ready")
        [victim] = [pid for pid in processes("probe") if b"\0PMI_RANK=1\0" in Path(f"/proc/{pid}/environ").read_bytes()]
        shell(f"kill -KILL {victim}")
        self.assertEqual(job.finish(137), "ready\n1 of 2 are left\n")

    def test_a_warning_signal_reaches_the_ranks_and_spares_the_daemons(self) -> None:
        self.warn(f"{SRUN} --ntasks-per-node 2 ./probe be-warned")

    def test_mistakes_are_explained(self) -> None:
        shell("srun --mpi=none -n 2 ./probe where", None, "start the tasks with `srun --mpi=pmi2`")
        shell(f"OUTRIGGER_WITH_FT=yes {SRUN} ./probe where", None, "invalid value 'yes' for '--with-ft")
        shell(f"{SRUN} sh -c './probe where; ./probe where'", None, "a task can run only one MPI program")
        late = "sh -c '[ $PMI_RANK = 1 ] || ./probe where'"
        shell(f"OUTRIGGER_LAUNCH_TIMEOUT=1 {SRUN} {late}", None, "not all tasks have started MPI after 1s")


if __name__ == "__main__":
    main()
