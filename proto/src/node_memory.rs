//! How much memory a node has for this process's job.

use std::fs::read_to_string;
use std::path::Path;

/// In bytes, the machine's memory, or less where a cgroup limits this process.
pub fn limit() -> Option<usize> {
    let [system, cgroups] =
        ["/proc/meminfo", "/proc/self/cgroup"].map(|path| read_to_string(path).unwrap_or_default());
    kib(&system, "MemTotal:").into_iter().chain(cgroup_limits(&cgroups, Path::new("/sys/fs/cgroup"))).min()
}

/// In bytes, the value of a line such as `MemTotal:  16384 kB`.
pub fn kib(text: &str, key: &str) -> Option<usize> {
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

/// The limits of the process's memory cgroup and of those above it, as Slurm and containers set them.
fn cgroup_limits(memberships: &str, root: &Path) -> Vec<usize> {
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let (mount, file, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("", "memory.max", path),
            [_, "memory", path] => ("memory", "memory.limit_in_bytes", path),
            _ => continue,
        };
        let files = Path::new(path.trim_start_matches('/'))
            .ancestors()
            .map(|group| root.join(mount).join(group).join(file));
        limits.extend(files.filter_map(|file| read_to_string(file).ok()?.trim().parse::<usize>().ok()));
    }
    limits
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_limit_is_found_at_any_level_of_either_kind_of_cgroup() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "1000\n"),
            ("other/memory.max", "5\n"),
            ("memory/job/memory.limit_in_bytes", "2000\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, limit)).unwrap();
        }
        assert_eq!(cgroup_limits("0::/job/step\n", root.path()), [1000]);
        assert_eq!(cgroup_limits("4:cpu:/other\n3:memory:/job/step\n", root.path()), [2000]);
    }
}
