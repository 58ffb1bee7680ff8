//! How much memory there is: on the machine, and under the limits of this process's control groups.

use std::path::{Path, PathBuf};

use procfs::{Current, Meminfo, ProcessCGroup};

#[derive(Clone, Copy)]
pub struct Memory {
    pub total: u64,
    /// What is free, or can be had by dropping cached files.
    pub available: u64,
}

/// How a version of control groups shows memory.
struct Version {
    mount: &'static str,
    limit: &'static str,
    /// The statistics that add up to what cannot be dropped.
    used: &'static [&'static str],
}

static VERSIONS: [Version; 2] = [
    Version {
        mount: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        used: &["total_rss", "total_shmem"],
    },
    Version { mount: "/sys/fs/cgroup", limit: "memory.max", used: &["anon", "shmem", "kernel"] },
];

struct Group {
    statistics: PathBuf,
    version: &'static Version,
    limit: u64,
}

/// The control groups that limit this process's memory.
pub struct Gauge(Vec<Group>);

impl Gauge {
    pub fn new() -> Self {
        let own = procfs::process::Process::myself().and_then(|process| process.cgroups());
        Self(own.into_iter().flatten().flat_map(|group| Group::above(&group)).collect())
    }

    /// The figures of whatever has least left.
    pub fn read(&self) -> Option<Memory> {
        let machine = Meminfo::current().ok()?;
        let machine = Memory { total: machine.mem_total, available: machine.mem_available? };
        let groups = self.0.iter().filter(|group| group.limit < machine.total);
        groups.filter_map(Group::read).chain([machine]).min_by_key(|memory| memory.available)
    }
}

impl Group {
    /// Those with a limit among `own` and its ancestors.
    fn above(own: &ProcessCGroup) -> Vec<Self> {
        let version = match own.hierarchy {
            0 => &VERSIONS[1],
            _ if own.controllers.iter().any(|name| name == "memory") => &VERSIONS[0],
            _ => return Vec::new(),
        };
        let limited = |group: &Path| {
            let directory = Path::new(version.mount).join(group.strip_prefix("/").ok()?);
            let limit = std::fs::read_to_string(directory.join(version.limit)).ok()?;
            let limit = limit.trim().parse().ok()?;
            Some(Self { statistics: directory.join("memory.stat"), version, limit })
        };
        Path::new(&own.pathname).ancestors().filter_map(limited).collect()
    }

    fn read(&self) -> Option<Memory> {
        let text = std::fs::read_to_string(&self.statistics).ok()?;
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        let used = pairs.filter(|(name, _)| self.version.used.contains(name));
        let used = used.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
        Some(Memory { total: self.limit, available: self.limit.saturating_sub(used) })
    }
}
