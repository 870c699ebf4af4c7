import pathlib
import shlex

from spack.package import *
from spack_repo.builtin.build_systems.makefile import MakefilePackage


class Outrigger(MakefilePackage):
    """A fault-tolerant MPI runtime with the MPI 5.0 standard ABI."""

    # The checkout that holds this recipe. Spack clones it, and so builds what is committed.
    git = pathlib.Path(__file__).resolve().parents[6].as_uri()

    license("MIT")

    version("main", branch="main")

    variant("fortran", default=True, description="Build the Fortran modules at install time")
    variant(
        "fabrics",
        values=any_combination_of("ofi", "verbs"),
        description="RDMA back ends, beside shared memory and TCP",
    )

    provides("mpi@:5.0")
    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("rust@1.95:", type="build")
    for fabric, library in (("ofi", "libfabric"), ("verbs", "rdma-core")):
        depends_on(library, when=f"fabrics={fabric}")
        depends_on("llvm+clang", type="build", when=f"fabrics={fabric}")

    # `spack install --test` would run `make test`, which installs system packages.
    build_time_test_callbacks = ()

    def fabrics(self):
        return [name for name in ("ofi", "verbs") if self.spec.satisfies(f"fabrics={name}")]

    @property
    def build_targets(self):
        return [f"FABRICS={' '.join(self.fabrics())}"]

    @property
    def install_targets(self):
        return ["install", f"PREFIX={self.prefix}", *self.build_targets]

    def setup_build_environment(self, env):
        env.set("CARGO_HOME", join_path(self.stage.path, "cargo"))
        if self.spec.satisfies("+fortran"):
            env.set("OUTRIGGER_FC", self["fortran"].fortran)
        if self.fabrics():
            env.set("LIBCLANG_PATH", self.spec["llvm"].prefix.lib)
            # bindgen reads the headers through libclang, which Spack's compiler wrappers don't reach.
            folders = [spec.prefix.include for spec in self.spec.dependencies(deptype="link")]
            env.set("BINDGEN_EXTRA_CLANG_ARGS", " ".join(shlex.quote(f"-I{folder}") for folder in folders))

    @run_after("install")
    def name_the_compilers(self):
        compilers = {"cc": self["c"].cc, "cxx": self["cxx"].cxx}
        if self.spec.satisfies("+fortran"):
            compilers["fc"] = self["fortran"].fortran
        for name, path in compilers.items():
            filter_file(f"^default_{name}=.*", f"default_{name}={shlex.quote(path)}", self.prefix.bin.mpicc)

    @property
    def libs(self):
        names = ["libmpi_abi"]
        if "fortran" in self.spec.last_query.extra_parameters:
            names.insert(0, "libmpifort_abi")
        return find_libraries(names, root=self.prefix.lib, recursive=False)

    def setup_run_environment(self, env):
        for name in ("mpicc", "mpicxx", "mpif77", "mpif90"):
            env.set(name.upper(), join_path(self.prefix.bin, name))

    def setup_dependent_build_environment(self, env, dependent_spec):
        module = dependent_spec.package.module
        for language in ("cc", "cxx", "fc"):
            if wrapper := getattr(module, f"spack_{language}", None):
                env.set(f"OUTRIGGER_{language.upper()}", wrapper)

    def setup_dependent_package(self, module, dependent_spec):
        self.spec.mpicc = self.prefix.bin.mpicc
        self.spec.mpicxx = self.prefix.bin.mpicxx
        self.spec.mpifc = self.prefix.bin.mpifort
        self.spec.mpif77 = self.prefix.bin.mpif77
