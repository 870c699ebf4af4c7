"""A user's build files and shell find the tarball, wherever it is unpacked."""

import os
import shutil
import unittest
from pathlib import Path

from harness import HERE, MIXED, SURVIVE, SURVIVED, main, quote, scratch, shell, unpack


def setUpModule() -> None:
    os.chdir(scratch())
    os.environ.pop("LD_LIBRARY_PATH", None)
    unpack(Path.cwd() / "prefix")
    shutil.copytree(HERE / "project", "project")
    for name in ("survive.c", "survive.cc"):
        shutil.copy(SURVIVE, f"project/{name}")


class Builds(unittest.TestCase):
    def check(self, *programs: str, launcher: str = "mpiexec") -> None:
        for program in programs:
            self.assertEqual(shell(f"{launcher} -n 4 --nodes 2 --with-ft ulfm {program}"), SURVIVED)

    def check_mixed(self, *programs: str) -> None:
        for program in programs:
            self.assertEqual(shell(f"mpiexec -n 3 --nodes 2 {program}"), MIXED)

    def test_cmake_finds_a_prefix_with_a_space_by_mpi_home(self) -> None:
        shell("cp -a prefix 'my mpi'; cmake -S project -B cmake -DMPI_HOME=\"$PWD/my mpi\"; cmake --build cmake")
        launcher = Path("cmake/launcher").read_text()
        self.assertEqual(launcher, f"{Path.cwd()}/my mpi/bin/mpiexec")
        self.assertIn("my mpi/lib/libmpi_abi.so.1", shell("ldd cmake/in_cxx"))
        self.check("cmake/in_c", "cmake/in_cxx", launcher=quote(launcher))
        self.check_mixed("cmake/mixed")

    def test_cmake_gets_the_modules_of_the_projects_own_compiler(self) -> None:
        shell("""cp -a prefix 'for flang'; FC=flang-new-19 cmake -S project -B flang -DMPI_HOME="$PWD/for flang"
            cmake --build flang --target mixed; 'for flang/bin/mpif90' -fc=flang-new-19 project/mixed.f90 \\
                flang/CMakeFiles/mixed.dir/size.c.o -o flang/by_wrapper""")
        self.assertIn("/lib/fortran/flang-19", Path("flang/CMakeCache.txt").read_text())
        self.check_mixed("flang/mixed", "flang/by_wrapper")

    def test_cmake_takes_the_wrappers_as_its_compilers(self) -> None:
        shell("CC=mpicc CXX=mpicxx FC=mpifort cmake -S project -B wrapped; cmake --build wrapped --target mixed")
        self.check_mixed("wrapped/mixed")

    def test_autoconf_finds_it_on_the_path(self) -> None:
        shell("cd project; autoconf -I /usr/share/aclocal; mkdir ../autoconf; cd ../autoconf; ../project/configure; make")
        self.check_mixed("autoconf/mixed")

    def test_lmpi_links_it_from_c_and_from_fortran(self) -> None:
        shell("""link="-L prefix/lib -Wl,-rpath,$PWD/prefix/lib -lmpi"
            cc -I prefix/include project/survive.c $link -o by_lmpi
            gfortran -I prefix/include -I "$(mpifort --build-modules)" project/{mixed.f90,size.c} $link -o mixed_by_lmpi""")
        self.assertNotIn("libmpifort", shell("ldd by_lmpi"))
        self.check("./by_lmpi")
        self.check_mixed("./mixed_by_lmpi")

    def test_a_user_who_cannot_write_to_the_prefix_gets_modules_in_the_cache(self) -> None:
        shell("""cp -a prefix fixed; rm -rf fixed/lib/fortran; chmod -R a-w fixed; mkdir -m 777 'a home'""")
        self.addCleanup(shell, "chmod -R u+w fixed")
        user = "setpriv --reuid 65534 --regid 65534 --clear-groups" if os.geteuid() == 0 else ""
        build = "../fixed/bin/mpifort ../project/{mixed.f90,size.c} -o mixed"
        shell(f"cd 'a home'; {user} env -i PATH=/usr/bin:/bin {build}", None, "set XDG_CACHE_HOME")
        shell(f"""cd 'a home'; {user} env -i PATH=/usr/bin:/bin HOME="$PWD" {build}""")
        self.assertEqual(len(list(Path("a home/.cache/outrigger").glob("*/gfortran-*/mpi_f08.mod"))), 1)
        self.check_mixed("'a home/mixed'")

    def test_meson_finds_it_on_the_path(self) -> None:
        shell("meson setup meson project; meson compile -C meson")
        self.check("meson/in_c", "meson/in_cxx")
        self.check_mixed("meson/mixed")

    def test_pkg_config_knows_it_by_its_own_name_and_the_common_ones(self) -> None:
        ask = "PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig pkg-config"
        shell(f"cc project/survive.c $({ask} --cflags --libs outrigger) -o configured")
        self.check("./configured")
        shell(f"gfortran project/{{mixed.f90,size.c}} $({ask} --cflags --libs mpi-fort) -o configured_mixed")
        self.check_mixed("./configured_mixed")
        version = shell("mpicc -showme:version").split()[1]
        self.assertEqual(shell(f"{ask} --modversion mpi; {ask} --modversion mpi-c").split(), [version] * 2)

    def test_a_makefile_can_use_the_flags_that_the_wrappers_show(self) -> None:
        shell("c++ $(mpicxx -showme:compile) -c project/survive.cc; c++ survive.o $(mpicxx -showme:link) -o shown")
        self.check("./shown")

    def test_the_module_finds_its_prefix_through_a_link_and_unloads(self) -> None:
        shell("mkdir -p modules/outrigger; ln -s $PWD/prefix/share/modulefiles/outrigger/* modules/outrigger")
        for folder in ("modules", "prefix/share/modulefiles"):
            output = shell(f"""PATH=/usr/bin:/bin; . /usr/share/modules/init/bash; module use $PWD/{folder}
                module load outrigger; command -v mpicc; echo $MPIFC; man -w mpiexec
                module unload outrigger; echo $PATH""")
            prefix = Path.cwd() / "prefix"
            expected = [f"{prefix}/{file}" for file in ("bin/mpicc", "bin/mpifort", "share/man/man1/mpiexec.1")]
            self.assertEqual(output.splitlines(), [*expected, "/usr/bin:/bin"])

    def test_every_command_has_a_man_page(self) -> None:
        for command in Path("prefix/bin").iterdir():
            self.assertIn("SYNOPSIS", shell(f"man -M prefix/share/man {command.name}"))
        self.assertIn("--with-ft", shell("man -M prefix/share/man mpirun"))

    def test_shells_complete_flags(self) -> None:
        output = shell("""set +e; . prefix/share/bash-completion/completions/mpiexec.bash
            COMP_WORDS=(mpiexec --with); COMP_CWORD=1; _mpiexec mpiexec --with mpiexec; echo ${COMPREPLY[*]}""")
        self.assertEqual(output, "--with-ft\n")
        shell("for file in prefix/share/zsh/site-functions/*; do zsh -n $file; done")


if __name__ == "__main__":
    main()
