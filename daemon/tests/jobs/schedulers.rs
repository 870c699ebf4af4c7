//! Allocations of PBS and LSF, made of the files and variables that their manuals describe.
//!
//! Scripts stand in for their launchers, and start every "host" on this machine. Slurm and Grid Engine are tried for
//! real in `tests/deploy`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::flags::lines;
use crate::mpiexec::{Outcome, shell};

/// The rank, and the host that its daemon has been started for.
const WHERE: &str = "echo $PMI_RANK$(tr '\\0' '\\n' </proc/$PPID/environ | sed -n 's/^VIA=/@/p')";

/// As PBS's, it gives the task no input and no environment, and succeeds whatever the task does.
const PBSDSH: &str = r#"[ "$1 $3" = "-n --" ] || exit 1
host=$(sed -n "$(($2 + 1))p" "$PBS_NODEFILE"); shift 3
ls -l "$5" | grep -q '^-rw-------' || exit 1
env -i PATH=/usr/bin:/bin VIA="pbs:$host" "$@" </dev/null; exit 0"#;

struct Site(TempDir);

impl Site {
    fn new(launcher: (&str, &str), hosts: &str) -> Site {
        let folder = tempfile::tempdir().unwrap();
        let ssh = r#"export VIA=ssh:$1; shift; exec sh -c "exec $*""#;
        for (name, script) in [launcher, ("ssh", ssh)] {
            // A file that a thread of this process has had open for writing can't be run while another forks.
            let mut write = Command::new("sh");
            write
                .args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#, name, script])
                .current_dir(folder.path());
            assert!(write.status().unwrap().success());
            fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        fs::write(folder.path().join("hosts"), hosts).unwrap();
        fs::create_dir(folder.path().join("home")).unwrap();
        Site(folder)
    }

    /// `file` is the variable that names the file of hosts.
    fn job(&self, [id, file]: [&str; 2], flags: &str) -> Command {
        let (mut command, folder) = (shell(&format!("--interface lo {flags}"), WHERE), self.0.path());
        command.env(id, "7").env(file, folder.join("hosts")).env("HOME", folder.join("home"));
        command.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        command
    }
}

const PBS: [&str; 2] = ["PBS_JOBID", "PBS_NODEFILE"];
const LSF: [&str; 2] = ["LSB_JOBID", "LSB_DJOB_HOSTFILE"];

#[test]
fn pbs_gives_the_hosts_and_starts_the_daemons() {
    let site = Site::new(("pbsdsh", PBSDSH), "localhost\na.site\nlocalhost\na.site\nb.site\n");
    assert_eq!(lines(site.job(PBS, "")), "0 1 2@pbs:a.site 3@pbs:a.site 4@pbs:b.site");
    assert_eq!(lines(site.job(PBS, "-H b,c")), "0@pbs:b.site 1@ssh:c");
    assert_eq!(fs::read_dir(site.0.path().join("home")).unwrap().count(), 0);
}

#[test]
fn flags_put_the_scheduler_aside() {
    let site = Site::new(("pbsdsh", PBSDSH), "a\nb\n");
    for flags in ["-launcher ssh", "-bootstrap SSH", "--remote-shell ssh"] {
        assert_eq!(lines(site.job(PBS, flags)), "0@ssh:a 1@ssh:b");
    }
    assert_eq!(lines(site.job(PBS, "-rmk user -np 2")), "0 1");
    assert_eq!(lines(site.job(PBS, "-launcher fork")), "0 1");
    Outcome::of(site.job(PBS, "-rmk lsf")).expect(2, &[&["names LSF, but this is no job of it"]]);
}

#[test]
fn an_allocation_without_its_launcher_is_reached_by_ssh() {
    assert_eq!(lines(Site::new(("other", ""), "a\nb\n").job(PBS, "")), "0@ssh:a 1@ssh:b");
}

#[test]
fn a_task_that_never_starts_and_a_missing_file_are_named() {
    let site = Site::new(("pbsdsh", "exit 0"), "a\n");
    Outcome::of(site.job(PBS, "")).expect(1, &[&["can't start a daemon on a:", "pbsdsh exited"]]);
    assert_eq!(fs::read_dir(site.0.path().join("home")).unwrap().count(), 0);
    fs::remove_file(site.0.path().join("hosts")).unwrap();
    Outcome::of(site.job(PBS, ""))
        .expect(2, &[&["the PBS allocation: PBS_NODEFILE is", "No such file", "-rmk user"]]);
}

#[test]
fn lsf_gives_the_hosts_by_a_variable_or_a_file_and_starts_the_daemons() {
    let site = Site::new(("blaunch", r#"export VIA=lsf:$1; shift; exec sh -c "exec $*""#), "a\na\nb\n");
    assert_eq!(lines(site.job(LSF, "")), "0@lsf:a 1@lsf:a 2@lsf:b");
    let mut job = site.job(LSF, "");
    job.env("LSB_MCPU_HOSTS", "localhost 1 c 2 ");
    assert_eq!(lines(job), "0 1@lsf:c 2@lsf:c");
}
