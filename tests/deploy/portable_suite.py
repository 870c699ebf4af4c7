"""The wheel makes a Python environment an MPI prefix, and both it and the tarball run on glibc 2.28."""

import os
import re
import unittest
from pathlib import Path

from harness import (
    HERE,
    MIXED,
    SURVIVE,
    SURVIVED,
    TARGET,
    lines,
    main,
    package,
    quote,
    scratch,
    shell,
    unpack,
)

SYSROOT = TARGET / "sysroot"
SUM = quote("from mpi4py.MPI import *; print(Get_library_version().split()[0], COMM_WORLD.allreduce(1))")
PYTHON = "'an env/bin/python'"


def setUpModule() -> None:
    os.chdir(scratch())
    os.environ.pop("LD_LIBRARY_PATH", None)
    shell(f"""python3 -m venv 'an env'; {PYTHON} -m pip install --quiet --disable-pip-version-check --no-compile \\
        --only-binary :all: {quote(package('*.whl'))} 'mpi4py==4.1.2'""")
    path = os.environ["PATH"]
    unpack(Path.cwd() / "prefix")
    os.environ["PATH"] = path


def binaries(prefix: str) -> list[Path]:
    """The programs and libraries, but for Python's own."""
    files = (path for path in Path(prefix).rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if "site-packages" not in path.parts and path.read_bytes().startswith(b"\x7fELF")]


class Wheel(unittest.TestCase):
    def test_mpi4pys_wheel_runs_under_mpiexec(self) -> None:
        for nodes in (1, 2):
            output = lines(f""". 'an env/bin/activate'; mpiexec -n 3 --nodes {nodes} python -c {SUM}""")
            self.assertEqual(output, ["Outrigger 3"] * 3)

    def test_mpi4pys_wheel_runs_alone(self) -> None:
        self.assertEqual(shell(f"{PYTHON} -c {SUM}"), "Outrigger 1\n")

    def test_mpi4py_passes_over_the_libmpi_that_is_for_linking(self) -> None:
        output = shell(f"MPI4PY_LIBMPI=$PWD/prefix/lib:$PWD/prefix/lib/mpich {PYTHON} -c {SUM}")
        self.assertEqual(output, "Outrigger 1\n")

    def test_the_wrappers_build_programs(self) -> None:
        output = shell(f""". 'an env/bin/activate'; mpicc {quote(SURVIVE)} -o in_c; mpirun -np 4 --with-ft ulfm ./in_c
            mpifort {quote(HERE)}/project/{{mixed.f90,size.c}} -o mixed; mpiexec -n 3 ./mixed""")
        self.assertEqual(output, SURVIVED + MIXED)

    def test_mpiexec_passes_on_an_exported_function(self) -> None:
        output = shell("greet() { echo hello; }; export -f greet; 'an env/bin/mpiexec' -n 1 bash -c greet")
        self.assertEqual(output, "hello\n")

    def test_uninstalling_leaves_nothing(self) -> None:
        pip = f"{PYTHON} -m pip --python other/bin/python --quiet --disable-pip-version-check"
        shell("python3 -m venv --without-pip other")
        before = lines("find other ! -type d")
        shell(f"{pip} install {quote(package('*.whl'))}; other/bin/mpiexec -n 1 true; {pip} uninstall --yes outrigger")
        self.assertEqual(lines("find other ! -type d"), before)


@unittest.skipUnless((SYSROOT / "root").exists(), "`make dist` has found no way to fetch glibc 2.28")
class OldGlibc(unittest.TestCase):
    def on_old_glibc(self, command: str) -> str:
        """Runs a command in a root that has that glibc, this suite's folder, and nothing else."""
        script = f"""mkdir -p root/{{lib64,proc,dev,tmp,work}}; ln -sfn lib64 root/lib
            cp -an {quote(SYSROOT)}/root/lib64/. {quote(SYSROOT)}/lib/libgcc_s.so.1 root/lib64
            mount --rbind /proc root/proc; mount --rbind /dev root/dev; mount --bind . root/work; ip link set lo up
            unshare --root root --wd /work {command}"""
        return shell(f"unshare --map-root-user --mount --net bash -ec {quote(script)}")

    def test_no_symbol_needs_a_newer_glibc(self) -> None:
        self.assertIn("-manylinux_2_28_", package("*.whl").name)
        for file in binaries("prefix") + binaries("an env"):
            versions = re.findall(r"\bGLIBC_(\S+)", shell(f"readelf --version-info --wide {quote(file)}"))
            newer = {it for it in versions if not re.match(r"2\.(\d|1\d|2[0-8])\b", it)}
            self.assertEqual(newer, set(), file)

    def test_it_has_every_symbol_that_this_machines_glibc_supplies(self) -> None:
        """A library links though a function is missing, and that function then has no version."""
        [loader] = (SYSROOT / "root/lib64").glob("ld-linux*.so.?")
        old_ldd = f"LD_TRACE_LOADED_OBJECTS=1 LD_WARN=1 LD_BIND_NOW=1 {quote(loader)} --library-path " + quote(
            f"{loader.parent}:{SYSROOT}/lib")
        for file in binaries("prefix"):
            if "libc.so" in shell(f"readelf --dynamic {quote(file)}"):
                old, new = (shell(f"{ldd} {quote(file)} 2>&1") for ldd in (old_ldd, "ldd -r"))
                self.assertIn(f"{loader.parent}/libc.so.6", old)
                missing = [set(re.findall(r"undefined symbol: (\w+)", text)) for text in (old, new)]
                self.assertEqual(missing[0], missing[1], file)

    def test_a_job_runs_there(self) -> None:
        shell(f"""OUTRIGGER_SYSROOT={quote(SYSROOT)}/root prefix/bin/mpicc {quote(SURVIVE)} -o old \\
            -cc={quote(HERE)}/../../deploy/link-in-sysroot -Wl,-rpath,/work/prefix/lib""")
        for nodes in (1, 2):
            output = self.on_old_glibc(f"/work/prefix/bin/mpiexec -n 4 --nodes {nodes} --with-ft ulfm ./old")
            self.assertEqual(output, SURVIVED)


if __name__ == "__main__":
    main()
