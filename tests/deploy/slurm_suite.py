"""Launching under the real Slurm, and by other launchers beside it, from the tarball. It runs inside `with-slurm`."""

import os
import sys
import unittest
from pathlib import Path

from harness import (
    AWKWARD,
    CHECKOUT,
    HERE,
    SURVIVE,
    SURVIVED,
    TARGET,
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
CYCLIC = ["0 node1 2 3", "1 node2 2 0", "2 node1 2 1", "3 node2 2 2"]
PAIR = ["0 node1 1 1", "1 node2 1 0"]
SALLOC = "salloc --quiet --nodes 2 --ntasks-per-node 2"
SRUN = "srun --mpi=pmi2 --nodes 2"
PMIX = "srun --mpi=pmix --nodes 2"
MPIRUN = quote(TARGET / "debian-open-mpi/mpirun")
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
        self.assertEqual(lines(f"{SALLOC} mpiexec -ppn 1 ./probe where"), PAIR)
        self.assertEqual(lines(f"{SALLOC} --cpus-per-task 2 mpiexec -n 3 hostname"), ["node1", "node1", "node2"])

    def test_words_arrive_exactly_and_variables_of_a_node_are_its_own(self) -> None:
        script, text = quote('printf "%s|" "$SLURMD_NODENAME" "$1" "$PLAIN"'), quote(AWKWARD)
        output = shell(f"{SALLOC} env SLURMD_NODENAME=node1 PLAIN={text} mpiexec -H node2 sh -c {script} - {text}")
        self.assertEqual(output, f"node2|{AWKWARD}|{AWKWARD}|")

    def test_a_dead_rank_or_node_is_replaced_unless_srun_has_started_the_ranks(self) -> None:
        mpiexec = f"{SALLOC} mpiexec --with-ft ulfm -ppn 1"
        self.assertEqual(shell(f"{mpiexec} ./probe replace-rank"), "1 node2 of 2\n")
        self.assertEqual(shell(f"{mpiexec} ./probe replace-node"), "1 node1 of 2\n")
        # Not through srun, which drops any program's last output once SIGKILL has ended a node's last task.
        shell(f"OUTRIGGER_WITH_FT=ulfm {SRUN} --output out%t --error err%t ./probe replace-rank", 137)
        self.assertEqual(Path("out0").read_text(), "no repair\n")
        self.assertIn("only mpiexec can start a replacement", Path("err0").read_text())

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
        self.assertEqual(lines(f"{SRUN} --ntasks-per-node 2 --distribution cyclic ./probe where"), CYCLIC)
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
            shell(f"OUTRIGGER_WITH_FT=ulfm {SRUN} {CONTAINED} ./probe abort {rank}", 7, "aborted the job with code 7")

    def test_a_death_ends_the_job(self) -> None:
        output = shell(f"{SRUN} --ntasks-per-node 2 ./survive", 137, "rank 1 on node1 has died; ending the job")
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


class Pmix(Case):
    def test_tasks_become_one_job_in_any_distribution(self) -> None:
        self.assertEqual(lines(f"{PMIX} --ntasks-per-node 2 ./probe where"), BLOCKS)
        self.assertEqual(lines(f"{PMIX} --ntasks-per-node 2 --distribution cyclic ./probe where"), CYCLIC)

    def test_a_user_who_cannot_see_the_launchers_library_gets_the_systems(self) -> None:
        self.assertEqual(lines(f"{PMIX} {CONTAINED} ./probe where"), PAIR)

    def test_the_child_of_a_rank_runs_alone(self) -> None:
        self.assertEqual(lines(f"{PMIX} ./probe run './probe where'"), ["0 node1 1 0", "0 node2 1 0"])

    def test_a_job_outlives_a_rank(self) -> None:
        command = f"OUTRIGGER_WITH_FT=ulfm {PMIX} --ntasks-per-node 2 ./survive"
        self.assertEqual(shell(command, 137, "the job goes on"), SURVIVED)

    def test_the_step_has_the_status_of_the_rank_that_ends_the_job(self) -> None:
        srun = f"ulimit -c 0; {PMIX} --ntasks-per-node 2 ./probe"
        shell(f"{srun} abort 3", 7, "rank 3 on node2 aborted the job with code 7")
        shell(f"{srun} crash 1", 134, "rank 1 on node1 has died; ending the job")
        shell(f"{srun} give-up 2", 5, "rank 2 on node2 exited with status 5")

    def test_only_the_last_launcher_counts(self) -> None:
        def nested(outer: str, inner: str) -> str:
            return f"{SALLOC} srun --mpi={outer} -N1 -n1 srun --overlap --mpi={inner} -N2 -n4 -m block ./probe where"

        self.assertEqual(lines(nested("pmi2", "pmix")), BLOCKS)
        self.assertEqual(lines(nested("pmix", "pmi2")), BLOCKS)
        self.assertEqual(shell(nested("pmix", "none"), None, "`--mpi=pmix`"), "")

    def test_no_task_runs_alone_for_want_of_a_library_or_of_another_task(self) -> None:
        output = shell(f"OUTRIGGER_PMIX_LIBRARY=libnone.so {PMIX} ./probe where", None, "library does not load (libnone.so")
        late = "sh -c '[ $PMIX_RANK = 1 ] && exec sleep 2; ./probe where'"
        output += shell(f"OUTRIGGER_LAUNCH_TIMEOUT=1 {PMIX} {late}", None, "not all tasks have started MPI after 1s")
        self.assertEqual(output, "")


class Prebuilt(Case):
    """The programs print the size of their world. That is 1 in their own MPI, to which their run path leads."""

    MODULE = ". /usr/share/modules/init/bash; module use $PWD/prefix/share/modulefiles; module load outrigger"

    @classmethod
    def setUpClass(cls) -> None:
        sources = quote(CHECKOUT / "abi/tests/prebuilt")
        mpich, open_mpi = "-DWORLD=0x44000000", "'-DWORLD=(long)ompi_mpi_comm_world'"
        for name, soname, world in (("mpich", "libmpi.so.12", mpich), ("openmpi", "libmpi.so.40", open_mpi),
                                    ("cray", "libmpi_cray.so.12", mpich)):
            shell(f"""cc -shared -fPIC {sources}/other_mpi.c -o {soname} -Wl,-soname,{soname}
                cc -DENTRY=main {world} {sources}/size.c {soname} -Wl,--disable-new-dtags,-rpath,$PWD -o {name}""")
        shell(f"cc -DENTRY=main {mpich} {sources}/size.c {sources}/other_mpi.c -o static")

    def test_with_the_module_plain_srun_serves_each_abi(self) -> None:
        script = quote("[ $SLURM_PROCID = 0 ] && exec ./mpich ./cray; LD_PRELOAD= LD_LIBRARY_PATH= ./openmpi")
        self.assertEqual(lines(f"{self.MODULE}; {PMIX} ./mpich; {SRUN} sh -c {script}"), ["1", *["2"] * 4])

    def test_the_variable_names_an_abi_that_is_not_known_or_turns_the_loader_off(self) -> None:
        self.assertEqual(shell(f"{self.MODULE}; {PMIX} ./cray", 126, "an MPI whose ABI Outrigger does not know"), "")
        self.assertEqual(shell(f"{self.MODULE}; OUTRIGGER_ABI=mpich {PMIX} ./cray"), "2\n2\n")
        self.assertEqual(shell(f"{self.MODULE}; OUTRIGGER_ABI=none {PMIX} ./mpich"), "1\n1\n")

    def test_the_module_leaves_a_users_prolog_alone(self) -> None:
        for before, loaded in (("unset SLURM_TASK_PROLOG", "slurm-task-prolog"), ("export SLURM_TASK_PROLOG=own", "own")):
            show = 'basename "${SLURM_TASK_PROLOG:-none}"'
            output = shell(f"{before}; {show}; {self.MODULE}; {show}; module unload outrigger; {show}").split()
            self.assertEqual(output[1:], [loaded, output[0]])

    def test_exec_needs_no_module_and_refuses_what_would_run_alone(self) -> None:
        self.assertEqual(shell(f"{PMIX} outrigger exec ./openmpi"), "2\n2\n")
        self.assertEqual(shell(f"{SRUN} outrigger exec --abi mpich ./cray"), "2\n2\n")
        self.assertEqual(shell(f"{PMIX} outrigger exec ./static", 126, "is statically linked with another MPI"), "")
        self.assertEqual(shell("outrigger exec ./static"), "1\n")
        shell("outrigger exec ./missing", 127, "can't run './missing'")


class OtherLaunchers(Case):
    @classmethod
    def setUpClass(cls) -> None:
        # Open MPI does not take loopback for a network. This one leads nowhere.
        shell("ip link add inner up type veth peer outer; ip link set outer up; ip address add 10.0.0.1/24 dev inner")
        cls.addClassCleanup(shell, "ip link delete inner")

    def test_the_ranks_of_open_mpis_mpirun_make_one_job_and_know_their_programs(self) -> None:
        self.assertEqual(lines(f"{MPIRUN} -n 3 ./probe where"), ["0 head 3 2", "1 head 3 0", "2 head 3 1"])
        programs = lines(f"{MPIRUN} -n 1 ./probe program : -n 2 ./probe program")
        self.assertEqual(programs, ["0 runs 0", "1 runs 1", "2 runs 1"])
        shell(f"{MPIRUN} -n 2 ./probe abort 1", 7, "aborted the job with code 7")

    def test_a_second_program_is_refused_where_the_server_has_kept_the_values_of_the_first(self) -> None:
        command = f"PMIX_MCA_gds=hash {MPIRUN} -n 2 sh -c './probe where; ./probe where'"
        output = shell(command, None, "a task can run only one MPI program")
        self.assertEqual(sorted(output.splitlines()), ["0 head 2 1", "1 head 2 0"])

    def test_open_mpis_mpirun_spans_the_nodes_of_an_allocation(self) -> None:
        self.assertEqual(lines(f"SLURM_MPI_TYPE=pmix {SALLOC} {MPIRUN} --map-by node ./probe where"), CYCLIC)

    def test_pmix_needs_no_variable_for_the_size_as_under_pals(self) -> None:
        script = quote('unset "${!OMPI_@}"; PALS_RANKID=$PMIX_RANK exec "$@"')
        pals = f"{MPIRUN} -n 2 bash -c {script} -"
        self.assertEqual(lines(f"{pals} ./probe where"), ["0 head 2 1", "1 head 2 0"])
        self.assertEqual(shell(f"{pals} env OUTRIGGER_PMIX_LIBRARY=libc.so.6 ./probe where", None, "PMIx_Init"), "")
        shell("PALS_RANKID=0 PALS_LOCAL_SIZE=2 ./probe where", None, "start the tasks with `--pmi=pmix`")

    def test_a_pmix_server_that_is_gone_leaves_no_lone_copy(self) -> None:
        command = f"{MPIRUN} -n 2 sh -c '[ $PMIX_RANK = 1 ] || export -p' >saved; . ./saved; ./probe where"
        self.assertEqual(shell(command, None, "can't reach the launcher's PMIx server"), "")

    def test_the_variables_that_our_mpiexec_sets_for_wrappers_do_not_pass_for_open_mpis(self) -> None:
        ranks = "mpiexec --abi none -n 2 env -u OUTRIGGER_DAEMON"
        nested = lines(f"{ranks} {quote(HERE / 'simple-pmi')} node1,node2 - ./probe where")
        self.assertEqual(nested, sorted(PAIR * 2))
        self.assertEqual(lines(f"{ranks} -u PMI_SIZE -u MPI_LOCALNRANKS ./probe where"), ["0 head 1 0"] * 2)

    def test_the_protocol_of_flux_serves_with_or_without_a_mapping(self) -> None:
        for mapping in ("'(vector,(0,2,1))'", "-", "''"):
            command = f"{quote(HERE / 'simple-pmi')} node1,node2,node1,node2 {mapping} ./probe where"
            self.assertEqual(lines(command), CYCLIC)
        shell("FLUX_JOB_SIZE=2 ./probe where", None, "start the tasks with `flux run -o pmi=simple`")


if __name__ == "__main__":
    main()
