//! Starts the process out of which a commit is restored, with the filters that a resumed job needs.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Supervisor, filter, quick_filter};
use crate::error::{Context, Error, Result};
use crate::intercept::clocks::Clocks;
use crate::intercept::ids::Ids;
use crate::intercept::paths::Paths;
use crate::intercept::{ipc, owners, usage};
use crate::name::Name;
use crate::process::Keeping;
use crate::store::pages::Pages;
use crate::streams::Streams;
use crate::sys::signals::Inherited;
use crate::sys::spawn::Launch;
use crate::trace::launch::{self, Started, c_string};
use crate::tree::{Image, Resources};

/// Starts the first program of `image`, in namespaces if this user may make them.
pub fn launch_for(
    image: &Image,
    streams: &Streams,
    signals: &Inherited,
    paths: &Paths,
) -> Result<(Started, Keeping)> {
    // Any program will do where there is none, since it never runs an instruction.
    let program = image.root_process().and_then(|root| root.program.as_deref());
    let path = program.unwrap_or("/proc/self/exe".as_ref());
    let program = c_string(path)?;
    let launch = |keeping: Keeping| {
        let mut filter = filter();
        match keeping {
            Keeping::Namespaces { has_user_namespace: true, .. } => owners::select(&mut filter),
            Keeping::Namespaces { .. } => {}
            Keeping::Translation { .. } => Ids::select(&mut filter),
        }
        if image.processes.iter().any(|process| keeping.shift(process) != Clocks::default()) {
            Clocks::select(&mut filter);
        }
        let translates = matches!(keeping, Keeping::Translation { .. });
        usage::select(&mut filter);
        paths.select(&mut filter);
        ipc::select(&mut filter, !image.objects.system_v.is_empty());
        let (program, arguments, replacements) =
            (program.clone(), vec![program.clone()], streams.replacements());
        Launch {
            program,
            arguments,
            environment: Vec::new(),
            filter: filter.finish(),
            // A notification cannot lead a path elsewhere.
            quick_filter: if paths.has_moved() { Vec::new() } else { quick_filter(translates) },
            replacements,
            signals,
        }
    };
    let (ahead, highest) = (image.machine.clock_shift(), image.ids().max().unwrap_or(0));
    let in_namespaces = ahead
        .namespace_offsets()
        .and_then(|offsets| launch::namespaces(image.root.0, highest, offsets))
        .and_then(|wanted| {
            let keeping =
                Keeping::Namespaces { ahead, has_user_namespace: wanted.id_maps.is_some() };
            Ok((launch(keeping).spawn(Some(&wanted))?, keeping))
        });
    let translated = |_| {
        let shift = if image.machine.clocks_ran_on() { Clocks::default() } else { ahead };
        let keeping = Keeping::Translation { shift };
        launch(keeping).spawn(None).map(|child| (child, keeping))
    };
    let (child, keeping) = in_namespaces.or_else(translated).to("start a process")?;
    match launch::start(child) {
        Err(Error::Exec(cause)) => {
            Err(Error::Refused(format!("{} cannot be run: {cause}", path.display())))
        }
        started => Ok((started?, keeping)),
    }
}

impl Supervisor {
    /// Leaves all threads stopped. `progress` is told how many bytes of memory are back.
    pub fn restore(
        &mut self,
        image: Image,
        keeping: Keeping,
        pages: &Pages,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<()> {
        let done = AtomicU64::new(0);
        let resources = Resources {
            keeping,
            pages,
            streams: &self.streams,
            kept: &mut self.kept,
            progress: &|bytes| progress(done.fetch_add(bytes, Ordering::Relaxed) + bytes),
            legacy: &mut self.legacy,
        };
        self.tree.restore(&image, resources)?;
        self.requests.has_other_rights |=
            image.processes.iter().any(|process| process.attributes.credentials.is_some());
        if image
            .processes
            .iter()
            .flat_map(|process| &process.mappings)
            .any(|mapping| mapping.could_write_through())
        {
            self.journal.epoch.overwritten.extend(self.kept.inodes().map(|file| (file, 0)));
        }
        Ok(())
    }

    /// Has the next commit sync these files, which the restored job can write to.
    pub fn expect_writes<'a>(&mut self, files: impl Iterator<Item = &'a Name>) {
        self.journal.epoch.written.extend(files.cloned());
    }
}
