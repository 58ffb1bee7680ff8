//! The pools and spaces of a program under test.
//!
//! The test has a home of its own, which can go back to an earlier state. Pools that the program
//! keeps elsewhere, as libpmemobj's API does, are found by their journals and only move forward.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pmo::directory::{self, Lock};
use pmo::pool::pmemobj::UNFINISHED;
use pmo::storage::{Access, Packed, Simulator, Unsynced};
use pmo::{Home, Progress};

/// What a program's file holds if it uses pools: the names of C's calls, or Rust's own code.
const SIGNS: [&str; 5] = ["pmo_attach", "pmo_create", "petamem_", "nvpmemobj_", Unsynced::VARIABLE];

/// What a program keeps, as far as its file tells.
pub struct Uses {
    pub pools: bool,
    pub named_objects: bool,
}

impl Uses {
    pub fn of(program: &Path) -> Self {
        let bytes = fs::read(program).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let pools = SIGNS.iter().any(|sign| text.contains(sign));
        Self { pools, named_objects: text.contains("nvmalloc") }
    }
}

/// A pool in one file is its own home.
fn home_of(pool: &Path) -> &Path {
    pool.parent().filter(|_| !pool.is_file()).unwrap_or(pool)
}

pub struct Pools {
    home: PathBuf,
    /// What the home starts as.
    original: Simulator,
    journals: Unsynced,
    elsewhere: BTreeSet<PathBuf>,
}

impl Pools {
    /// A home beside `store`. It is a copy of the user's if `PMO_HOME` names that, and else empty.
    pub fn new(store: &Path, scratch: &Path) -> Result<Self> {
        let mut original = Simulator::new();
        if std::env::var_os("PMO_HOME").is_some_and(|path| !path.is_empty()) {
            let given = Home::from_env()?;
            for path in given.names()?.iter().map(|name| given.path().join(name)) {
                ensure!(!directory::is_running(&path)?, "{} is in use", path.display());
            }
            original = Simulator::load(given.path())?;
        }
        let mut home = store.as_os_str().to_owned();
        home.push(format!("-pools-{}", std::process::id()));
        let (home, journals) = (PathBuf::from(home), Unsynced::new(scratch.join("journals"))?);
        directory::create_durably(&home)?;
        let pools = Self { home: home.canonicalize()?, original, journals, elsewhere: [].into() };
        pools.begin_anew().map(|()| pools)
    }

    /// Where the pools are, for the user.
    pub fn places(&self) -> impl Iterator<Item = &Path> {
        let homes = self.elsewhere.iter().map(|pool| home_of(pool));
        let is_used = fs::read_dir(&self.home).is_ok_and(|mut entries| entries.next().is_some());
        is_used.then_some(&*self.home).into_iter().chain(homes.collect::<BTreeSet<_>>())
    }

    pub fn can_go_back(&self) -> bool {
        self.elsewhere.is_empty()
    }

    pub fn show_to(&self, command: &mut Command) {
        command.env("PMO_HOME", &self.home);
    }

    /// Has the next run, which is `command`, keep journals.
    pub fn watch(&self, command: &mut Command) -> Result<()> {
        self.show_to(command);
        let emptied = Unsynced::new(self.journals.path().into())?;
        command.env(Unsynced::VARIABLE, emptied.path());
        Ok(())
    }

    /// Takes note of the pools that the last run opened, and waits until it has let go of them.
    pub fn after_run(&mut self) -> Result<()> {
        let mut pools = BTreeSet::new();
        for file in self.journals.files()? {
            if file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(UNFINISHED)) {
                fs::remove_file(&file)
                    .with_context(|| format!("cannot remove {}", file.display()))?;
            } else if Packed::at(&file)?.is_some() {
                pools.insert(file);
            } else {
                pools.extend(file.parent().map(PathBuf::from));
            }
        }
        for pool in &pools {
            if directory::is_running(pool)? {
                Lock::acquire(pool, Access::Read, Duration::from_secs(1))?;
            }
            self.elsewhere.extend((!pool.starts_with(&self.home)).then(|| pool.into()));
        }
        Ok(())
    }

    pub fn power_cut(&self, seed: u64) -> Result<()> {
        Ok(self.journals.power_cut(seed)?)
    }

    /// Verifies the checksums of each pool that needs no key, and says whether any has a commit.
    pub fn check(&self) -> Result<bool> {
        let own = Home::at(&self.home)?.names()?.into_iter().map(|name| self.home.join(name));
        let mut committed = false;
        for path in own.chain(self.elsewhere.iter().cloned()) {
            // The program may have deleted it since.
            let Some(name) = path.file_name().filter(|_| path.exists()) else { continue };
            match Home::at(home_of(&path))?.check(
                &name.to_string_lossy(),
                None,
                &Progress::default(),
            ) {
                Ok(usage) => committed |= usage.commits > 0,
                Err(pmo::Error::Key { .. }) => committed = true,
                // The kill came while it was being made or destroyed.
                Err(error) if error.errno() == libc::ENOENT => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(committed)
    }

    pub fn copy(&self) -> Result<Simulator> {
        Ok(Simulator::load(&self.home)?)
    }

    pub fn put(&self, copy: &Simulator) -> Result<()> {
        self.remove()?;
        directory::create_durably(&self.home)?;
        Ok(copy.save(&self.home)?)
    }

    pub fn begin_anew(&self) -> Result<()> {
        self.put(&self.original)
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_dir_all(&self.home)
            .with_context(|| format!("cannot remove {}", self.home.display()))
    }
}
