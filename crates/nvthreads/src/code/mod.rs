//! Pointers from the heap to functions and vtables, which move from run to run.
//!
//! The store records where each module was. At the start, an aligned word of a live object that
//! points at a function or a vtable of one is moved with it. `docs/heap-format.md` has the record.

mod module;

use std::sync::LazyLock;

use pmo::heap::{BASE, BLOCK, Map, Read, Write, words};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use self::module::{Module, Placement};
use crate::heap::{self, Thread};
use crate::os::{say, stop};
use crate::settings::settings;

/// With the value `ignore`, pointers that cannot be mended are left as they are.
const STALE: &str = "NVTHREADS_STALE_CODE";

/// Where the record lies in block 0.
const RECORD: u64 = 53248;
const _: () = assert!(RECORD + size_of::<Record>() as u64 <= BLOCK);

static HAS_CXX: LazyLock<bool> = LazyLock::new(module::has_cxx);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    /// The offset and value of words that happened to equal a target before the run could have
    /// stored one. They are numbers, and must not move with it.
    numbers: [[u64; 2]; 64],
    count: u64,
    modules: [Placement; 156],
}

impl Record {
    fn read<M: Read>(memory: &M) -> Result<Box<Self>, M::Error> {
        let mut record = Box::new(Self::new_zeroed());
        memory.read(RECORD, record.as_mut_bytes()).map(|()| record)
    }

    fn modules(&self) -> &[Placement] {
        &self.modules[..(self.count as usize).min(self.modules.len())]
    }

    /// Adds the modules that it lacks, as far as there is room.
    fn add(&mut self, loaded: &[Module]) {
        for Module { placement, .. } in loaded {
            if !self.modules().contains(placement) && self.modules().len() < self.modules.len() {
                self.modules[self.count as usize] = *placement;
                self.count += 1;
            }
        }
    }
}

/// Whether this run mends. That reads all live data, which `named` spares programs without C++.
pub fn is_mended() -> bool {
    settings().is_c && (settings().heap || *HAS_CXX)
}

/// The words that point into a module which is not loaded, or not in the same build.
#[derive(Default)]
pub struct Stale {
    count: usize,
    /// The module and the address of the first.
    first: Option<(String, u64)>,
}

impl Stale {
    /// Why the run must not start. A C program gets a warning instead: it has no hidden pointers to
    /// code, and may well set its own anew.
    pub fn refusal(&self) -> Option<String> {
        let (count, (module, address)) = (self.count, self.first.as_ref()?);
        let cause = format!(
            "the heap points to code of {module}, which has been rebuilt or is not loaded at the \
             start (words: {count}, the first at {address:#x})"
        );
        if !*HAS_CXX || std::env::var_os(STALE).is_some_and(|value| value == "ignore") {
            say(format_args!("{cause}. Those pointers are void"));
            return None;
        }
        Some(format!(
            "{cause}. Virtual functions, shared_ptr and std::function would crash. Run the build \
             that made the store, with its plugins linked or in LD_PRELOAD; or discard the store \
             with --fresh; or, if the program sets those pointers anew, set {STALE}=ignore"
        ))
    }
}

/// Moves the pointers to where their modules are now, and records that.
pub fn mend<M: Write>(map: &Map, memory: &mut M) -> Result<Stale, M::Error> {
    let (old, loaded) = (Record::read(memory)?, Module::loaded());
    let now =
        |placement: &Placement| loaded.iter().find(|it| it.placement.build == placement.build);
    // Small numbers look like pointers into a program that is not position-independent.
    let matters = |it: &&Placement| it.base != 0 || now(it).is_none() && *HAS_CXX;
    let before: Vec<_> = old.modules().iter().filter(matters).map(|it| (it, now(it))).collect();
    let movable = || loaded.iter().filter(|it| it.placement.base != 0);
    let hulls = before.iter().map(|it| it.0.hull()).chain(movable().map(|it| it.placement.hull()));
    let hull = hulls.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();

    let (mut new, mut stale) = (Box::new(Record::new_zeroed()), Stale::default());
    let (mut moves, mut numbers, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
    let mut examine = |offset: u64, word: u64| {
        let module = before.iter().find(|it| it.0.holds(word));
        match module.filter(|_| !old.numbers.contains(&[offset, word])) {
            Some((was, Some(module))) => {
                let moved = word.wrapping_sub(was.base).wrapping_add(module.placement.base);
                if module.is_target(moved) {
                    return moves.extend((moved != word).then_some((offset, moved)));
                }
            }
            Some((was, None)) => {
                stale.count += 1;
                stale.first.get_or_insert_with(|| (was.name(), BASE + offset));
            }
            None => {}
        }
        // A store without a record may have true pointers, if nothing has moved.
        if old.count > 0 && movable().any(|module| module.is_target(word)) {
            numbers.push([offset, word]);
        }
    };
    for object in map.objects(memory) {
        let object = object?;
        words(
            memory,
            object.offset..object.offset + object.size,
            8,
            &mut buffer,
            |offset, word| {
                if hull.contains(&word) && !(BASE..BASE + pmo::heap::CAPACITY).contains(&word) {
                    examine(offset, word);
                }
                Ok(())
            },
        )?;
    }
    moves.into_iter().try_for_each(|(offset, word)| memory.write(offset, word.as_bytes()))?;
    new.numbers.iter_mut().zip(numbers).for_each(|(place, number)| *place = number);
    new.add(&loaded);
    memory.write_structure(RECORD, new.as_bytes()).map(|()| stale)
}

/// Adds the modules that were loaded since the start to the record.
pub fn note_loaded(thread: impl Thread) {
    let loaded = Module::loaded();
    let noted = heap::restructure(thread, |memory| {
        let mut record = Record::read(memory)?;
        let count = record.count;
        record.add(&loaded);
        if record.count == count {
            Ok(())
        } else {
            memory.write_structure(RECORD, record.as_bytes())
        }
    });
    noted.unwrap_or_else(|fault| stop(format_args!("{fault}")));
}
