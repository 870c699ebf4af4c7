"""The real dpkg installs and removes the package, on overlays of the system's folders.

It needs a mount namespace of its own.
"""

import os
import unittest
from pathlib import Path

from harness import HERE, MIXED, SURVIVE, SURVIVED, main, package, quote, scratch, shell

NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH=/usr/bin:/bin"


def setUpModule() -> None:
    assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt"), "run this by `run`"
    folder = scratch()
    shell(f"mount -t tmpfs layers {folder}; ip link set lo up")
    unittest.addModuleCleanup(shell, f"umount --lazy {folder}")
    for system in ("/usr", "/etc", "/var"):
        layers = f"lowerdir={system},upperdir={folder}{system}/upper,workdir={folder}{system}/work"
        shell(f"mkdir -p {folder}{system}/{{upper,work}}; mount -t overlay -o {layers} overlay {system}")
    shell(f"cp {quote(SURVIVE)} {quote(HERE)}/project/{{mixed.f90,size.c}} {folder}; rm -f /var/lib/man-db/auto-update")
    os.chdir(folder)


class Debian(unittest.TestCase):
    def test_any_user_can_run_a_job_and_removal_leaves_nothing(self) -> None:
        shell(f"dpkg --install {quote(package('*.deb'))}")
        # Another MPI may be installed, and it would keep the plain names.
        shell("update-alternatives --set mpi /usr/bin/mpicc.outrigger")
        shell("update-alternatives --set mpirun /usr/bin/mpirun.outrigger")
        script = """mpicc survive.c -o wrapped; mpiexec -n 4 --nodes 2 --with-ft ulfm ./wrapped
            cc survive.c $(pkg-config --cflags --libs outrigger) -o plain; mpirun.outrigger -np 4 --with-ft ulfm ./plain
            ./plain; man -w mpiexec"""
        expected = [SURVIVED, SURVIVED, SURVIVED.replace("3", "1"), "/usr/lib/outrigger/share/man/man1/mpiexec.1.gz\n"]
        self.assertEqual(shell(f"{NOBODY} sh -ec {quote(script)}").splitlines(keepends=True), expected)
        script = """mpif90 mixed.f90 size.c -o mixed; mpiexec -n 3 ./mixed
            gfortran mixed.f90 size.c $(pkg-config --cflags --libs outrigger-fort) -o mixed; mpiexec -n 3 ./mixed"""
        self.assertEqual(shell(f"{NOBODY} sh -ec {quote(script)}"), MIXED * 2)
        shell(f"dpkg --install {quote(package('*.deb'))}; mpiexec.outrigger true")
        # Root's first use of another compiler adds to the package's folder.
        shell("printf '#!/bin/sh\\n' >other; chmod +x other; mpifort.outrigger -fc=./other --build-modules")
        shell("dpkg --purge outrigger")
        left = [path for top in ("usr", "etc") for path in Path(top, "upper").rglob("*")
                if "outrigger" in str(path.resolve()) + path.name]
        self.assertEqual(left, [])


if __name__ == "__main__":
    main()
