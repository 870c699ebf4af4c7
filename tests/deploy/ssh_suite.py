"""Launching by the real ssh, from the tarball. It runs on node1 of `with-hosts`."""

import os
import re
import signal
import unittest
from pathlib import Path

from harness import (
    AWKWARD,
    CHECKOUT,
    HERE,
    SURVIVED,
    Job,
    lines,
    main,
    package,
    processes,
    quote,
    scratch,
    shell,
    unpack,
    until,
)

ALICE = "setpriv --reuid 4321 --regid 4321 --clear-groups env HOME=/home/alice"
OURS = ("outrigger", "mpiexec", "probe", "ssh", "sleep")


def setUpModule() -> None:
    assert "with-hosts" in Path("/proc/1/cmdline").read_text(), "this suite is only for a private cluster"
    folder = scratch()
    os.chdir(folder)
    unpack(folder / "it's a prefix")
    shell(f"mpicc {quote(HERE / 'probe.c')} -o probe")


def on(host: str, *names: str) -> list[int]:
    network = Path(f"/run/netns/{host}").stat().st_ino
    return [pid for pid in processes(*names) if Path(f"/proc/{pid}/ns/net").stat().st_ino == network]


class Ssh(unittest.TestCase):
    def tearDown(self) -> None:
        self.doCleanups()
        until(lambda: not processes(*OURS), "every process of the job has gone")

    def test_ranks_run_on_their_hosts_and_reach_each_other(self) -> None:
        Path("hosts").write_bytes(b"# rack 1\r\n\r\nnode1\tslots=1\r\nnode2:2 # new\r\n  node3\r\n")
        expected = ["0 node1 1 3", "1 node2 2 0", "2 node2 2 1", "3 node3 1 2"]
        self.assertEqual(lines("mpirun -machinefile hosts ./probe where"), expected)
        self.assertEqual(lines(f"{ALICE} mpiexec -H node1,node2:2,node3 ./probe where"), expected)

    def test_a_host_that_calls_itself_by_ssh_is_reached_on_the_network_of_the_others(self) -> None:
        self.assertEqual(lines("mpiexec -H 10.0.0.1,node2 ./probe where"), ["0 node1 1 1", "1 node2 1 0"])

    def test_a_job_spawns_onto_another_host_unless_it_listens_on_loopback_alone(self) -> None:
        children = ["0 node3 2 1", "1 node3 2 0"]
        self.assertEqual(lines("mpiexec -H node2,node1 ./probe spawn"), [*children, "4 in all"])
        self.assertEqual(lines("mpiexec -iface ib0 ./probe spawn"), [*children, "3 in all"])
        shell("! mpiexec ./probe spawn", says="--interface")

    def test_a_job_spawns_onto_its_idle_host(self) -> None:
        expected = ["0 node3 2 1", "1 node3 2 0", "4 in all"]
        self.assertEqual(lines("mpiexec -H node1,node2,node3:2 -n 2 ./probe spawn-anywhere"), expected)

    def test_a_replacement_runs_on_the_same_host_or_an_idle_one_or_the_least_loaded(self) -> None:
        mpiexec = "mpiexec --with-ft ulfm -H node1,node2,node3"
        self.assertEqual(shell(f"{mpiexec} -n 2 ./probe replace-rank"), "1 node2 of 2\n")
        self.assertEqual(shell(f"{mpiexec} -n 2 ./probe replace-node"), "1 node3 of 2\n")
        self.assertEqual(shell(f"{mpiexec} --spare-nodes 1 ./probe replace-node"), "1 node3 of 2\n")
        self.assertEqual(shell(f"{mpiexec} -n 2 --spare-nodes 0 ./probe replace-node"), "1 node1 of 2\n")

    def test_directory_arguments_environment_and_input_arrive_exactly(self) -> None:
        directory, text = Path.cwd() / AWKWARD, quote(AWKWARD)
        directory.mkdir()
        script = quote('printf "%s|" "$(hostname)" "$PWD" "$@" "$PLAIN" "$EXPORTED" "$(cat)"; printenv "odd name"')
        output = shell(f"cd {quote(directory)}; printf %s {text} | env PLAIN={text} 'odd name=x' "
                       f"mpiexec -H node2 -x EXPORTED={text} bash -c {script} - {text} '' -n")
        expected = ["node2", str(directory), AWKWARD, "", "-n", AWKWARD, AWKWARD, AWKWARD, "x\n"]
        self.assertEqual(output.split("|"), expected)

    def test_hosts_start_each_other_in_a_tree_and_no_command_line_has_the_key(self) -> None:
        job = Job("exec mpiexec -H node[2-4] --fan-out 1 ./probe outlive")
        job.await_output("ready")
        shells = processes("ssh")
        called = [[shells[pid][1] for pid in on(f"node{number}", "ssh")] for number in (1, 2, 3, 4)]
        self.assertEqual(called, [["node2"], ["node3"], ["node4"], []])
        environments = b"".join(Path(f"/proc/{pid}/environ").read_bytes() for pid in processes("outrigger"))
        [key] = set(re.findall(rb"OUTRIGGER_JOB_KEY=(\w+)", environments))
        self.assertNotIn(key.decode(), str(processes(*OURS)))
        self.assertEqual({tuple(words[3:]) for words in shells.values()}, {("join",)})
        for pid in processes("probe"):
            self.assertNotIn(key, Path(f"/proc/{pid}/environ").read_bytes())
        job.process.send_signal(signal.SIGINT)
        job.finish(130)

    def test_the_chosen_interface_carries_all_but_ssh(self) -> None:
        for interface in ("ib0", "10.1.0.0/24"):
            job = Job(f"exec mpiexec -H node1,node2 -iface {interface} ./probe outlive")
            job.await_output("ready")
            table = shell("ss -N node2 -Htn state established 'not sport = 22'")
            self.assertEqual(set(re.findall(r"(\S+):\d+", table)), {"10.1.0.1", "10.1.0.2"})
            job.process.terminate()
            job.finish(143)
        shell("mpiexec -H node2 -iface ib9 true", 1, "on node2: no interface that is up has an address on ib9")

    def test_an_unreachable_host_is_named_and_no_rank_starts(self) -> None:
        for flags in ("-H node2,closed,node3", "-H node2,closed --fan-out 1"):
            self.assertEqual(shell(f"mpiexec {flags} hostname", 1, "can't start a daemon on closed: ssh exited"), "")
        shell("mpiexec -H node1,silent --launch-timeout 1 hostname", 1, "no answer from silent after 1 s")

    def test_a_host_without_the_program_or_the_directory_is_named(self) -> None:
        shell("cp /bin/true /home/root/only-here")
        shell("mpiexec -H node1,node2 /home/root/only-here", 127, "on node2: can't run '/home/root/only-here'")
        shell("mkdir /home/root/here; cd /home/root/here; mpiexec -H node2 true", 1, "on node2: can't enter")

    def test_killing_mpiexec_ends_the_job_everywhere(self) -> None:
        job = Job("exec mpiexec -H node1,node2,node3 ./probe outlive")
        job.await_output("ready")
        job.process.kill()
        job.finish(-signal.SIGKILL)

    def test_a_job_outlives_the_host_that_started_another(self) -> None:
        job = Job("mpiexec -H node1,node2:2,node3 --fan-out 1 --with-ft ulfm ./probe outlive")
        job.await_output("ready")
        for pid in on("node2", "outrigger", "ssh"):
            shell(f"kill -KILL {pid} || true")
        self.assertEqual(job.finish(0, "the daemon on node2 has died"), "ready\n2 of 4 are left\n")

    def test_a_job_outlives_a_host_whose_cable_is_pulled(self) -> None:
        job = Job("mpiexec -H node1,node4 --with-ft ulfm --lease 3 ./probe outlive")
        job.await_output("ready")
        shell("ip -n node4 link set eth0 down")
        self.addCleanup(shell, "ip -n node4 link set eth0 up")
        self.assertEqual(job.finish(0, "the daemon on node4 was silent"), "ready\n1 of 2 are left\n")

    def test_the_deployment_page_leads_to_a_fault_tolerant_job_on_two_nodes(self) -> None:
        page = (CHECKOUT / "docs/deployment.md").read_text()
        _build, as_root, as_user = re.findall(r"```sh\n(.*?)```", page.split("\n## ")[1], re.DOTALL)
        shell(f"mkdir -p new/target; cp -r {quote(package('*.tar.gz').parent)} new/target")
        shell(f"cd new; env -i PATH=/usr/bin:/bin bash -ec {quote(as_root)}")
        as_user = f"cd; {as_user}"
        output = shell(f"env -i PATH=/usr/bin:/bin {ALICE} bash -ec {quote(as_user)}", 0, "the job goes on")
        self.assertEqual(sorted(output.splitlines(keepends=True)), [SURVIVED, "node1\n", "node2\n"])


if __name__ == "__main__":
    main()
