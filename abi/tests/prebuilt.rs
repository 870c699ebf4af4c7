//! `mpiexec` serves whichever MPI a program was built with, or says why it can't.
//!
//! The programs print the size of their world. That is 1 in the MPI that they are built with, to which their run path
//! leads.

mod common;

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{PREFIX, compile, output, scratch, tool};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/prebuilt");
const SONAMES: [&str; 4] = ["libmpi.so.12", "libmpich.so.12", "libmpi.so.40", "libmpi_abi.so.1"];
/// The kind of run path that outranks `LD_LIBRARY_PATH`.
const RPATH: &str = "-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN";

/// A folder with another MPI in it.
struct Site {
    folder: PathBuf,
    soname: &'static str,
}

impl Site {
    fn new(test: &str, soname: &'static str) -> Site {
        let site = Site { folder: scratch(&format!("{test}-{soname}")), soname };
        site.library("other_mpi.c", soname, "");
        site
    }

    /// Words that end in `.c` name sources.
    fn cc(&self, words: &str) {
        let world = match self.soname {
            "libmpi_abi.so.1" => "-DWORLD=0x101",
            "libmpi.so.40" => "-DWORLD=(long)ompi_mpi_comm_world",
            _ => "-DWORLD=0x44000000",
        };
        let word =
            |word: &str| if word.ends_with(".c") { Path::new(SOURCES).join(word) } else { word.into() };
        output(
            Command::new("cc").current_dir(&self.folder).arg(world).args(words.split_whitespace().map(word)),
        );
    }

    fn library(&self, source: &str, soname: &str, rest: &str) {
        self.cc(&format!(
            "-shared -fPIC -DENTRY=run {source} -o {soname} -Wl,-soname,{soname} {RPATH} {rest}"
        ));
    }

    /// Builds `size`, with `libraries` before the MPI.
    fn program(self, libraries: &str) -> Site {
        self.cc(&format!("-DENTRY=main size.c -o size {RPATH} {libraries} {}", self.soname));
        self
    }

    /// Builds `host`, `libsize.so`, and `libouter.so`, which uses the MPI only through that.
    fn modules(self, libraries: &str) -> Site {
        self.library("size.c", "libsize.so", &format!("{libraries} {}", self.soname));
        self.library("-x c /dev/null -x none", "libouter.so", "libsize.so");
        self.cc("host.c -o host -Wl,--enable-new-dtags,-rpath,$ORIGIN -ldl");
        self
    }

    fn mpiexec(&self, words: &str) -> Command {
        let mut command = tool("mpiexec");
        command.current_dir(&self.folder).args(words.split(' '));
        command
    }

    fn run(&self, words: &str) -> String {
        output(&mut self.mpiexec(words))
    }

    /// A job of two ranks must end for `cause` before any runs, also behind a script that hides all failure.
    fn refuses(&self, command: &str, cause: &str) {
        let mut wrapped = self.mpiexec("-n2 sh -c");
        wrapped.arg(format!("{command} 2>/dev/null; true"));
        for mut job in [self.mpiexec(&format!("-n2 {command}")), wrapped] {
            let (status, said) = failure(&mut job);
            assert!(status == 126 && said.matches(cause).count() == 1, "{job:?}: {status} {said}");
        }
    }
}

/// The status and the errors of a command that must print nothing else.
fn failure(command: &mut Command) -> (i32, String) {
    let ended = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&ended.stdout), "", "{command:?}");
    (ended.status.code().unwrap(), String::from_utf8_lossy(&ended.stderr).into())
}

/// The `mpiexec` of a new prefix that has only these files besides. Its path holds no space.
fn prefix_with(name: &str, files: &[&str]) -> PathBuf {
    let prefix = scratch(name);
    for file in files.iter().chain(&["bin/outrigger"]) {
        fs::create_dir_all(prefix.join(file).parent().unwrap()).unwrap();
        fs::hard_link(PREFIX.join(file), prefix.join(file)).unwrap();
    }
    std::os::unix::fs::symlink("outrigger", prefix.join("bin/mpiexec")).unwrap();
    prefix.join("bin/mpiexec")
}

#[test]
fn each_soname_is_replaced_on_every_node() {
    for soname in SONAMES {
        let site = Site::new("linked", soname).program("");
        assert_eq!(site.run("--nodes 2 ./size"), "2\n2\n");
        assert_eq!(site.run("--abi none -n2 ./size"), "1\n1\n");
        fs::remove_file(site.folder.join(soname)).unwrap();
        assert_eq!(site.run("-n2 ./size"), "2\n2\n");
    }
}

#[test]
fn the_programs_of_one_job_and_its_children_may_each_have_another_abi() {
    let [mpich, standard] =
        ["libmpi.so.12", "libmpi_abi.so.1"].map(|soname| Site::new("mixed", soname).program(""));
    assert_eq!(output(mpich.mpiexec("-n1 ./size : -n1").arg(standard.folder.join("size"))), "2\n2\n");
    let spawner = compile(Path::new(SOURCES).join("spawner.c"));
    assert_eq!(output(mpich.mpiexec("-n1").arg(spawner).arg("./size")), "2\n2\n");
}

#[test]
fn a_library_is_replaced_that_is_needed_by_another_or_by_its_path() {
    let site = Site::new("indirect", "libmpi.so.12").modules("");
    site.cc(&format!("host.c -o early {RPATH} libouter.so -ldl"));
    assert_eq!(site.run("-n2 ./early libsize.so"), "2\n2\n");

    site.cc("-shared -fPIC other_mpi.c -o libmpi.so.12.1");
    site.cc("-DENTRY=main size.c -o by_path ./libmpi.so.12.1");
    assert_eq!(site.run("-n2 ./by_path"), "2\n2\n");
}

#[test]
fn a_library_is_replaced_that_is_loaded_late() {
    for soname in SONAMES {
        let site = Site::new("late", soname).modules("");
        // `host` finds this by its own run path, which a `dlopen` from the loader would not.
        assert_eq!(site.run("-n2 ./host libouter.so"), "2\n2\n");

        site.library("size.c", "libunlinked.so", "");
        std::os::unix::fs::symlink(soname, site.folder.join("libmpi.so")).unwrap();
        for name in [soname.into(), "libmpi.so".into(), site.folder.join("libmpi.so")] {
            assert_eq!(output(site.mpiexec("-n2 ./host").arg(name).arg("libunlinked.so")), "2\n2\n");
        }
    }
}

#[test]
fn fortran_that_is_loaded_late_shares_its_common_blocks_with_the_library() {
    let site = Site::new("fortran", "libmpi.so.12");
    site.library("profiler.c", "libprofiler.so", "libmpi.so.12");
    site.library("-x c /dev/null -x none", "libmpifort.so.12", "libmpi.so.12");
    let site = site.modules("common_block.c libprofiler.so libmpifort.so.12");
    assert_eq!(site.run("-n2 ./host libouter.so"), "102\n102\n");
}

#[test]
fn a_copy_that_auditwheel_has_renamed_is_hidden() {
    let site = Site::new("wheel", "libmpi-0a1b2c3d.so.12.1.8").program("").modules("");
    assert_eq!(site.run("-n2 ./size"), "2\n2\n");
    assert_eq!(site.run("-n2 ./host libouter.so"), "2\n2\n");
}

#[test]
fn a_wrapper_may_set_the_dynamic_linkers_variables_anew() {
    let site = Site::new("wrapped", "libmpi.so.12").program("");
    assert_eq!(site.run("-n2 env LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/mine ./size"), "2\n2\n");
    assert_eq!(site.run("-n2 -x LD_PRELOAD=./libmpi.so.12 ./size"), "2\n2\n");
    site.cc("starter.c -o starter");
    let calls =
        "execl execlp execle execv execvp execve execvpe fexecve posix_spawn posix_spawnp system popen";
    for call in calls.split(' ') {
        assert_eq!(site.run(&format!("-n2 ./starter {call} ./size")), "2\n2\n");
    }
    for count in [300, 2000, 5000] {
        let mut job = site.mpiexec("-n2 ./starter execv ./size");
        assert_eq!(output(job.envs((0..count).map(|number| (format!("V{number}"), "")))), "2\n2\n");
    }
}

#[test]
fn a_parent_loses_no_memory_to_vfork_and_may_cancel_system() {
    let site = Site::new("parent", "libmpi.so.12");
    site.cc("parent.c -o parent -pthread");
    site.run("-n2 ./parent");
}

#[test]
fn a_program_that_starts_twice_keeps_its_name_arguments_and_variables() {
    let site = Site::new("twice", "libmpi.so.12").program("");
    std::os::unix::fs::symlink("size", site.folder.join("alias")).unwrap();
    let mut job = site.mpiexec("-n1 -x LD_PRELOAD=libm.so.6 -x LD_LIBRARY_PATH=/mine ./alias");
    let lib = PREFIX.canonicalize().unwrap().join("lib");
    assert_eq!(
        output(job.arg("cat /proc/$PPID/comm; echo $LD_PRELOAD $LD_LIBRARY_PATH")),
        format!(
            "1\nalias\nlibm.so.6:liboutrigger-loader.so {0}/outrigger:{0}/mpich:{0}/openmpi:/mine\n",
            lib.display()
        )
    );
}

/// The usual prefix has a space in its path, which leaves all to the second start.
#[test]
fn a_program_starts_once_where_its_files_tell_what_to_preload() {
    let mpiexec = prefix_with("plain", &["lib/outrigger/liboutrigger-loader.so", "lib/mpich/libmpi.so.12"]);
    if mpiexec.to_string_lossy().contains(' ') {
        return eprintln!("skipped: the checkout has a space in its path");
    }
    let site = Site::new("once", "libmpi.so.12");
    site.library("-x c /dev/null -x none", "libmissing.so", "");
    site.library("other_mpi.c", "libmpi.so.12", "libmissing.so");
    site.library("profiler.c", "libprofiler.so", "libmpi.so.12");
    let site = site.program("libprofiler.so");
    fs::remove_file(site.folder.join("libmissing.so")).unwrap();
    for words in ["-n1 ./size", "-n1 env ./size"] {
        let mut job = Command::new(&mpiexec);
        job.current_dir(&site.folder).args(words.split(' ')).arg("basename $LD_PRELOAD");
        assert_eq!(output(&mut job), "101\nliboutrigger-loader.so\n");
    }
}

#[test]
fn valgrind_follows_a_program_that_starts_twice() {
    if Command::new("valgrind").arg("--version").output().is_err() {
        return eprintln!("skipped: Valgrind is not installed");
    }
    let site = Site::new("valgrind", "libmpi.so.12").program("");
    let mut job = site.mpiexec("-n1 --timeout 60 valgrind -q --tool=none ./size");
    assert_eq!(
        output(job.arg("grep -m1 -c libmpi /proc/$PPID/maps && grep -m1 -c vgpreload /proc/$PPID/maps")),
        "1\n1\n1\n"
    );
}

#[test]
fn any_library_in_an_abis_folder_replaces_its_namesake_with_its_data() {
    let mpiexec = prefix_with("stand-in", &["lib/outrigger/liboutrigger-loader.so"]);
    let site = Site { folder: scratch("data"), soname: "libmpi.so.40" };
    let build = |name: &str, text: &str, rest: &str| {
        fs::write(site.folder.join("source"), text).unwrap();
        site.cc(&format!("-x c source -x none -o {name} {rest}"));
    };
    let libraries = |maker: &str| {
        let shared = |soname| format!("-shared -fPIC -Wl,-soname,{soname}");
        build("libmpi.so.40", &format!("char world[512] = \"{maker}\";"), &shared("libmpi.so.40"));
        let fortran = format!(
            "extern char world[]; int puts(char *); int run() {{ return puts(world), puts(\"{maker}\"), 0; }}"
        );
        build("libmpi_mpifh.so.40", &fortran, &(shared("libmpi_mpifh.so.40") + " libmpi.so.40"));
    };
    libraries("ours");
    let ours = mpiexec.parent().unwrap().join("../lib/openmpi");
    fs::rename(&site.folder, ours).and_then(|()| fs::create_dir(&site.folder)).unwrap();
    libraries("theirs");
    let program = "extern char world[]; int run(); int main() { return world[0] -= 32, run(); }";
    build("program", program, &format!("-fno-pie -no-pie {RPATH} libmpi_mpifh.so.40 libmpi.so.40"));
    site.cc(&format!("host.c -o host {RPATH} -ldl"));
    let run = |words: &str| output(Command::new(&mpiexec).current_dir(&site.folder).args(words.split(' ')));
    assert_eq!(run("-n1 ./program"), "Ours\nours\n");
    assert_eq!(run("-n1 --abi openmpi ./host libmpi_mpifh.so.40"), "ours\nours\n");
}

#[test]
fn a_linked_profiler_comes_before_the_library() {
    for (abi, soname) in
        [("mpich", "libmpich.so.12"), ("openmpi", "libmpi.so.40"), ("standard", "libmpi_abi.so.1")]
    {
        let site = Site::new("profiled", soname);
        site.library("profiler.c", "libprofiler.so", soname);
        let site = site.program("libprofiler.so").modules("libprofiler.so");
        site.cc(&format!("-DENTRY=main size.c profiler.c -o built_in {RPATH} {soname}"));
        for program in ["./size", "./built_in", "./host libouter.so"] {
            assert_eq!(site.run(&format!("-n2 {program}")), "102\n102\n");
            assert_eq!(site.run(&format!("-n2 --abi {abi} {program}")), "102\n102\n");
        }
    }
}

#[test]
fn a_preloaded_profiler_need_not_be_linked_with_an_mpi_that_is_loaded_late() {
    let site = Site::new("preloaded", "libmpi.so.12").modules("");
    site.library("profiler.c", "libprofiler.so", "-Wl,-z,lazy");
    assert_eq!(site.run("-n2 -x LD_PRELOAD=./libprofiler.so ./host libouter.so"), "102\n102\n");
}

#[test]
fn address_sanitizer_need_not_be_first() {
    for (abi, soname, flag) in [
        ("mpich", "libmpi.so.12", ""),
        ("openmpi", "libmpi.so.40", ""),
        ("standard", "libmpi_abi.so.1", "-DSANITIZER_OPTIONS"),
    ] {
        let site = Site::new("sanitized", soname).program(&format!("-fsanitize=address {flag}"));
        assert_eq!(site.run(&format!("-n2 --abi {abi} ./size")), "2\n2\n");
        assert_eq!(site.run("-n2 env ASAN_OPTIONS=verbosity=0 ./size"), "2\n2\n");
    }
}

#[test]
fn an_unknown_mpi_is_refused_unless_the_flag_names_its_abi() {
    for soname in ["libmpi.so.20", "libmpi_cray.so.12", "libvendor.so.1"] {
        let site = Site::new("unknown", soname).program("").modules("");
        for program in ["./size", "./host libouter.so"] {
            site.refuses(program, &format!("uses {soname}, an MPI whose ABI"));
            assert_eq!(site.run(&format!("-n1 {program}")), "1\n");
            assert_eq!(
                output(site.mpiexec(&format!("-n2 {program}")).env("OUTRIGGER_ABI", "MPICH")),
                "2\n2\n"
            );
        }
    }
}

#[test]
fn an_mpi_within_the_program_is_refused() {
    let site = Site::new("static", "libmpi.so.12");
    for flags in ["", "-static -s"] {
        site.cc(&format!("-DENTRY=main size.c other_mpi.c -o size {flags}"));
        site.refuses("./size", "'./size' is statically linked with another MPI");
        assert_eq!(site.run("-n2 --abi none ./size"), "1\n1\n");
    }
}

#[test]
fn a_set_group_id_program_is_refused() {
    let site = Site::new("privileged", "libmpi.so.12").program("");
    let program = site.folder.join("size");
    if chown(&program, None, Some(65534)).is_err() {
        return eprintln!("skipped: only root can give a file to another group");
    }
    fs::set_permissions(&program, fs::Permissions::from_mode(0o2755)).unwrap();
    site.refuses("./size", "needs libmpi.so.12, but is set-user-id or has other privileges");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_mpi_program_is_refused() {
    let site = Site::new("narrow", "libmpi.so.12");
    site.library("other_mpi.c", "libmpi.so.12", "-m32 -nostdlib");
    site.cc("-m32 -nostdlib profiler.c -e MPI_Comm_size -o size libmpi.so.12");
    site.refuses("./size", "needs libmpi.so.12, but is built for 32 bits");
}

#[test]
fn a_cleared_environment_is_refused_except_in_the_child_of_an_mpi_program() {
    let site = Site::new("cleared", "libmpi.so.12").program("");
    site.refuses("env -i env ./size", "a wrapper has removed OUTRIGGER_DAEMON");
    assert_eq!(site.run("-n2 env -i echo plain"), "plain\nplain\n");
    site.cc("-DENTRY=main size.c other_mpi.c -o serial");
    let mut job = site.mpiexec("-n1 ./size : -n1 ./size");
    let mut sizes = output(job.arg("env -i ./size && ./serial")).into_bytes();
    sizes.sort();
    assert_eq!(sizes.trim_ascii(), b"1122");
}

#[test]
fn the_ranks_of_another_launcher_are_refused_but_not_their_children() {
    let site = Site::new("foreign", "libmpi_abi.so.1");
    let program = site.folder.join("size");
    let mut mpicc = tool("mpicc");
    output(mpicc.args(["-DENTRY=main", "-DWORLD=0x101", &format!("{SOURCES}/size.c"), "-o"]).arg(&program));
    for (variable, advice) in [
        ("OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun has started several ranks"),
        ("PMI_SIZE", "another launcher has started several ranks"),
        ("SLURM_STEP_NUM_TASKS", "srun --mpi=pmi2"),
    ] {
        let (status, said) = failure(Command::new(&program).env(variable, "2"));
        assert!(
            status != 0 && said.contains(advice) && said.contains(&format!("unset {variable}")),
            "{said}"
        );
        assert_eq!(output(Command::new(&program).env(variable, "1")), "1\n");
        let mut job = site.mpiexec(&format!("-n1 -x {variable}=2 ./size"));
        assert_eq!(output(job.arg(format!("env -u OUTRIGGER_DAEMON {variable}=2 ./size"))), "1\n1\n");
    }
    std::os::unix::fs::symlink("/bin/sh", site.folder.join("hydra_pmi_proxy")).unwrap();
    let nested = "env -u OUTRIGGER_DAEMON PMI_SIZE=2 ./hydra_pmi_proxy -c '! ./size 2>&1'";
    assert!(output(site.mpiexec("-n1 ./size").arg(nested)).contains("another launcher has started"));
}

#[test]
fn a_job_that_a_rank_starts_by_another_launcher_or_with_no_abi_keeps_its_own_mpi() {
    let site = Site::new("nested", "libmpi.so.12");
    site.cc("-DENTRY=main size.c -o size libmpi.so.12");
    output(Command::new("cp").arg("/usr/bin/env").arg(site.folder.join("mpiexec.hydra")));
    std::os::unix::fs::symlink("mpiexec.hydra", site.folder.join("launch")).unwrap();
    let job = |words: &str| site.mpiexec(&format!("-n2 -x LD_LIBRARY_PATH=. {words}"));
    for launcher in ["./launch", "env ./launch"] {
        assert_eq!(output(&mut job(&format!("{launcher} ./size"))), "1\n1\n");
        let variables = output(&mut job(launcher));
        assert!(!["OUTRIGGER_DAEMON=", "PMI_SIZE=", "-loader.so"].iter().any(|it| variables.contains(it)));
    }
    let inner = PREFIX.join("bin/mpiexec");
    assert_eq!(output(job("env").arg(&inner).args(["-n2", "./size"])), "2\n".repeat(4));
    assert_eq!(output(job("env").arg(&inner).args(["-n2", "--abi", "none", "./size"])), "1\n".repeat(4));
}

#[test]
fn a_prefix_without_the_libraries_refuses_what_needs_them() {
    let (mpiexec, site) = (prefix_with("bare", &[]), Site::new("bare", "libmpi.so.12").program(""));
    assert_eq!(output(Command::new(&mpiexec).args(["-n2", "echo"])), "\n\n");
    let (_, said) = failure(Command::new(&mpiexec).args(["--abi", "mpich", "-n1", "true"]));
    assert!(said.contains("--abi needs") && said.contains("bare/lib/mpich"), "{said}");
    let (_, said) = failure(Command::new(&mpiexec).arg("-n2").arg(site.folder.join("size")));
    assert!(said.contains("needs libmpi.so.12, but can't reach Outrigger's"), "{said}");

    // The user may lead a program to the library without the loader.
    for soname in ["libmpi.so.12", "libmpich.so.12"] {
        let site = Site::new("led", soname);
        site.cc(&format!("-DENTRY=main size.c -o size {soname}"));
        let mut job = Command::new(&mpiexec);
        job.env("LD_LIBRARY_PATH", PREFIX.join("lib/mpich")).arg("-n2").arg(site.folder.join("size"));
        assert_eq!(output(&mut job), "2\n2\n");
    }
}
