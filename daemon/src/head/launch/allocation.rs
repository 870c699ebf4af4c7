//! The allocation that a batch scheduler has made for us, and the scheduler's means to start a command in it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use super::hosts::Hosts;
use crate::error::invalid;
use crate::options::{ReachOptions, Scheduler, text_file};
use crate::remote::schedulers;
use crate::remote::starter::{Assignment, NodeList};

pub struct Allocation {
    pub scheduler: Scheduler,
    /// A heterogeneous job of Slurm has several, each with its number, and no step spans those. Any other has one.
    components: Vec<(Option<u32>, Hosts)>,
    /// For each host by its [`label`], the first of the slots that it has, counted over all hosts.
    first_slots: HashMap<String, usize>,
}

impl Allocation {
    /// That of the scheduler which the options name, or else of the first that has left its variables. Slurm comes
    /// first, as it can imitate those of PBS.
    pub fn find(options: &ReachOptions) -> Result<Option<Allocation>, String> {
        let by_launcher = options.launcher.and_then(|launcher| launcher.scheduler());
        match by_launcher.or(options.rmk) {
            Some(Scheduler::User) => Ok(None),
            Some(named) => match Allocation::of(named)? {
                None => Err(format!("--launcher or --rmk names {}, but this is no job of it", name(named))),
                found => Ok(found),
            },
            None => {
                let all = [Scheduler::Slurm, Scheduler::Pbs, Scheduler::Lsf, Scheduler::Sge];
                all.into_iter().find_map(|scheduler| Allocation::of(scheduler).transpose()).transpose()
            }
        }
    }

    fn of(scheduler: Scheduler) -> Result<Option<Allocation>, String> {
        let mut first_slots = HashMap::new();
        let components = match scheduler {
            Scheduler::Slurm => slurm(),
            _ => {
                let hosts = match scheduler {
                    Scheduler::Pbs => pbs(&mut first_slots),
                    Scheduler::Lsf => lsf(),
                    _ => grid_engine(),
                };
                hosts.into_iter().map(|hosts| Ok((None, hosts?))).collect()
            }
        };
        let components = components
            .map_err(|cause| format!("the {} allocation: {cause}; -rmk user ignores it", name(scheduler)))?;
        let mut slot = 0;
        for host in components.iter().flat_map(|(_, hosts)| &hosts.list) {
            first_slots.entry(label(&host.name)).or_insert(slot);
            slot += host.slots as usize;
        }
        Ok((!components.is_empty()).then_some(Allocation { scheduler, components, first_slots }))
    }

    pub fn hosts(&self) -> Result<Hosts, String> {
        self.components.iter().map(|(_, hosts)| hosts.clone()).try_fold(Hosts::default(), Hosts::merge)
    }

    pub fn has(&self, host: &str) -> bool {
        self.first_slots.contains_key(&label(host))
    }

    /// The scheduler's program that starts commands, unless it is missing or the user wants another.
    pub fn launcher(&self, options: &ReachOptions) -> Option<OsString> {
        let program = match self.scheduler {
            Scheduler::Pbs => "pbsdsh",
            Scheduler::Lsf => "blaunch",
            Scheduler::Sge => "qrsh",
            Scheduler::Slurm | Scheduler::User => "srun",
        };
        match (options.launcher.map(|launcher| launcher.scheduler()), &options.remote_shell) {
            (Some(None), _) | (None, Some(_)) => None,
            (Some(Some(_)), Some(path)) => Some(path.into()),
            (Some(Some(_)), None) => Some(locate(program).unwrap_or(program.into()).into()),
            (None, None) if self.scheduler == Scheduler::Slurm => Some(program.into()),
            (None, None) => locate(program).map(Into::into),
        }
    }

    /// The commands that start `members`. Under Slurm that is a step for each component that has some, and a host that
    /// is in none falls to the last, for srun to refuse.
    fn commands(
        &self,
        mut members: NodeList,
        options: &ReachOptions,
    ) -> io::Result<Vec<(Command, Assignment)>> {
        let launcher = self.launcher(options).ok_or_else(|| invalid("the scheduler has no launcher"))?;
        if self.scheduler != Scheduler::Slurm {
            let command = |member: (_, String)| match self.scheduler {
                Scheduler::Pbs => {
                    schedulers::pbsdsh(&launcher, self.first_slots[&label(&member.1)], member.0, options)
                }
                Scheduler::Lsf => schedulers::like_ssh(&launcher, &[], member, options),
                _ => schedulers::like_ssh(&launcher, &["-inherit"], member, options),
            };
            return members.into_iter().map(command).collect();
        }
        let mut steps = Vec::new();
        for (number, (group, hosts)) in (1..).zip(&self.components) {
            let names: HashSet<_> = hosts.list.iter().map(|host| host.name.to_ascii_lowercase()).collect();
            let is_last = number == self.components.len();
            let own: NodeList = members
                .extract_if(.., |(_, host)| is_last || names.contains(&host.to_ascii_lowercase()))
                .collect();
            if !own.is_empty() {
                steps.push(schedulers::srun(&launcher, own, *group, options)?);
            }
        }
        Ok(steps)
    }
}

/// The commands by which the scheduler starts `members`.
pub fn by_scheduler(members: NodeList, options: &ReachOptions) -> io::Result<Vec<(Command, Assignment)>> {
    let allocation = Allocation::find(options).map_err(invalid)?;
    allocation.ok_or_else(|| invalid("the allocation has gone"))?.commands(members, options)
}

/// What a host's names have in common: schedulers add the domain where users do not.
pub fn label(host: &str) -> String {
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    host.split('.').next().filter(|_| !is_address).unwrap_or(host).to_ascii_lowercase()
}

fn name(scheduler: Scheduler) -> &'static str {
    match scheduler {
        Scheduler::Pbs => "PBS",
        Scheduler::Lsf => "LSF",
        Scheduler::Sge => "Grid Engine",
        Scheduler::Slurm | Scheduler::User => "Slurm",
    }
}

/// A job's `PATH` often lacks the scheduler's own folder.
fn locate(program: &str) -> Option<PathBuf> {
    let folder = |name| env::var_os(name).map(PathBuf::from);
    let own =
        [folder("SGE_BINARY_PATH"), folder("LSF_BINDIR"), folder("PBS_EXEC").map(|root| root.join("bin"))];
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(own.into_iter().flatten());
    folders.map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Reads the file that `variable` names, if this is a job with the variable `job`.
fn from_file(
    job: &str,
    variable: &str,
    parse: impl FnOnce(&str) -> Result<Hosts, String>,
) -> Option<Result<Hosts, String>> {
    let path = env::var_os(job).and(env::var_os(variable)).filter(|path| !path.is_empty())?;
    let hosts = text_file::read(Path::new(&path)).and_then(|text| parse(&text));
    Some(hosts.map_err(|cause| format!("{variable} is {}: {cause}", path.display())))
}

fn slurm() -> Result<Vec<(Option<u32>, Hosts)>, String> {
    let read = |group: Option<u32>| {
        let suffix = group.map(|group| format!("_HET_GROUP_{group}")).unwrap_or_default();
        let nodes = env::var_os("SLURM_JOB_ID").and(env::var(format!("SLURM_JOB_NODELIST{suffix}")).ok())?;
        let tasks = env::var(format!("SLURM_TASKS_PER_NODE{suffix}")).unwrap_or("1".into());
        Some(Hosts::from_slurm(&nodes, &tasks).map(|hosts| (group, hosts)))
    };
    let size = env::var("SLURM_HET_SIZE").ok().and_then(|size| size.parse().ok()).unwrap_or(0);
    let groups: Vec<_> = (0..size).map(Some).map_while(read).collect::<Result<_, _>>()?;
    if groups.is_empty() { read(None).into_iter().collect() } else { Ok(groups) }
}

/// The file has a line for each slot, and `pbsdsh` knows a host by the number of such a line. A host's lines need not
/// be together.
fn pbs(first_slots: &mut HashMap<String, usize>) -> Option<Result<Hosts, String>> {
    from_file("PBS_JOBID", "PBS_NODEFILE", |text| {
        for (slot, host) in text.split_whitespace().enumerate() {
            first_slots.entry(label(host)).or_insert(slot);
        }
        Hosts::from_text(text)
    })
}

/// The variable has each host followed by its slots. LSF leaves it out where it would be too long, but not the file,
/// which has a line for each slot.
fn lsf() -> Option<Result<Hosts, String>> {
    let listed =
        env::var_os("LSB_JOBID").and(env::var("LSB_MCPU_HOSTS").ok()).filter(|list| !list.is_empty());
    let listed = listed.map(|list| Hosts::from_pairs(list.split_whitespace()));
    let listed = listed.map(|hosts| hosts.map_err(|cause| format!("LSB_MCPU_HOSTS: {cause}")));
    listed.or_else(|| from_file("LSB_JOBID", "LSB_DJOB_HOSTFILE", Hosts::from_text))
}

/// A line has a host, its slots, a queue and a range of processors.
fn grid_engine() -> Option<Result<Hosts, String>> {
    from_file("JOB_ID", "PE_HOSTFILE", |text| {
        Hosts::from_pairs(text.lines().flat_map(|line| line.split_whitespace().take(2)))
    })
}
