//! What `mpiexec` asks of `srun`. A script stands in for that, and runs each task on this machine.

use std::fs;
use std::process::Command;

use crate::mpiexec::{Outcome, shell};

/// It leaves its component, its hosts and its own variables of Slurm's to the daemons.
const SRUN: &str = r#"
for word; do
    case $word in
        --nodelist=*) hosts=${word#*=} ;;
        --het-group=*) group=${word#*=} ;;
        /*) program=$word ;;
    esac
done
export STEP="$group $hosts $(env | grep -E '^SLURM_.*(GPU|BIND|LAUNCHER)' | xargs)"
for host in $(echo "$hosts" | tr , ' '); do
    SLURMD_NODENAME=$host "$program" join </proc/$$/fd/0 &
done
wait
"#;

/// Runs a job in which each rank prints what srun has left to its daemon, and one of its own variables.
fn in_allocation(variables: &[(&str, &str)]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let srun = folder.path().join("srun");
    fs::write(folder.path().join("script"), format!("#!/bin/sh{SRUN}")).unwrap();
    // A file that this process has had open for writing may still be so in a child of another test.
    assert!(Command::new("install").arg(folder.path().join("script")).arg(srun).status().unwrap().success());
    let script =
        "echo $PMI_RANK $(tr '\\0' '\\n' </proc/$PPID/environ | sed -n 's/^STEP=//p') $SLURM_NTASKS_PER_GPU";
    let mut job = shell("--interface lo", script);
    job.env_clear().env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()));
    job.env("SLURM_JOB_ID", "1").envs(variables.iter().copied());
    Outcome::of(job)
}

#[test]
fn what_is_meant_for_each_task_reaches_the_ranks_and_not_srun() {
    let outcome = in_allocation(&[
        ("SLURM_JOB_NODELIST", "n[1-2]"),
        ("SLURM_NTASKS_PER_GPU", "3"),
        ("SLURM_CPUS_PER_GPU", "4"),
        ("SLURM_GPUS_PER_TASK", "1"),
        ("SLURM_TRES_BIND", "gres/gpu:per_task:1"),
    ]);
    let expected = [0, 1].map(|rank| format!("{rank} n1,n2 SLURM_EXTERNAL_LAUNCHER=1 3"));
    assert_eq!(outcome.expect(0, &[]).sorted_lines(), expected);
}

#[test]
fn a_heterogeneous_job_uses_all_its_components() {
    let outcome = in_allocation(&[
        ("SLURM_HET_SIZE", "2"),
        ("SLURM_JOB_NODELIST", "big"),
        ("SLURM_JOB_NODELIST_HET_GROUP_0", "big"),
        ("SLURM_TASKS_PER_NODE_HET_GROUP_0", "2"),
        ("SLURM_JOB_NODELIST_HET_GROUP_1", "n[1-2]"),
        ("SLURM_TASKS_PER_NODE_HET_GROUP_1", "1(x2)"),
        ("SLURM_GPUS_PER_TASK_HET_GROUP_1", "1"),
    ]);
    let expected = ["0 0 big", "1 0 big", "2 1 n1,n2", "3 1 n1,n2"];
    assert_eq!(
        outcome.expect(0, &[]).sorted_lines(),
        expected.map(|line| format!("{line} SLURM_EXTERNAL_LAUNCHER=1"))
    );
}
