//! Every interleaving of small uses of the eviction protocol, on a model of the machine.
//!
//! A signal can arrive between two steps of the program, and within the protocol just before the
//! register is loaded, which is the worst place for it.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{AtomicU32, Caller, DENIED, Holder, Keys};
use crate::Rights;

const DOMAINS: usize = 3;

#[derive(Default)]
struct World {
    keys: Keys,
    holders: [Holder; 3],
    doorbells: [AtomicU32; 3],
    admissions: [AtomicU32; DOMAINS],
    /// By domain, the key of its pages. The kernel makes a change visible everywhere at once.
    pages: [std::sync::atomic::AtomicUsize; DOMAINS],
}

struct Thread {
    world: Arc<World>,
    index: usize,
    rights: [Cell<Rights>; DOMAINS],
    register: Cell<u32>,
    blocked: Cell<bool>,
}

impl Thread {
    fn new(world: &Arc<World>, index: usize) -> Self {
        let rights = [const { Cell::new(Rights::None) }; _];
        Self { world: world.clone(), index, rights, register: DENIED.into(), blocked: false.into() }
    }

    fn take_signal(&self) {
        if !self.blocked.get() && self.world.doorbells[self.index].load(SeqCst) == 1 {
            self.world.doorbells[self.index].swap(0, SeqCst);
            self.blocked.set(true);
            self.world.keys.settle(self);
            self.blocked.set(false);
        }
    }

    fn set(&self, domain: usize, rights: Rights) {
        self.rights[domain].set(rights);
        if rights == Rights::None {
            self.world.keys.settle(self);
        } else if !self.world.keys.join(self, domain) {
            self.blocked.set(true);
            self.world.keys.lock(self).admit(self, domain).unwrap();
            self.blocked.set(false);
        }
        self.check();
    }

    /// What the CPU would let the thread do.
    fn can(&self, domain: usize) -> Rights {
        match self.world.pages[domain].load(SeqCst) {
            0 => Rights::None,
            key => [Rights::Write, Rights::None, Rights::Read, Rights::None]
                [self.register.get() as usize >> (2 * key) & 3],
        }
    }

    /// The program runs for a while, and never reaches more than it has asked for.
    fn check(&self) {
        let is_allowed = |&key: &usize| self.register.get() >> (2 * key) & 1 == 0;
        let mut allowed = (1..DOMAINS).filter(is_allowed);
        assert!(allowed.all(|key| self.holder().holds(key)), "no evictor would recall this key");
        for _ in 0..2 {
            for domain in 0..DOMAINS {
                assert!(self.can(domain) <= self.rights[domain].get(), "domain {domain} is open");
            }
            self.take_signal();
        }
    }

    fn end(&self) {
        self.rights.iter().for_each(|rights| rights.set(Rights::None));
        self.world.keys.settle(self);
        assert_eq!(self.register.get(), DENIED);
    }
}

impl Caller for Thread {
    fn holder(&self) -> &Holder {
        &self.world.holders[self.index]
    }

    fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.world.holders.iter()
    }

    fn rights(&self, domain: usize) -> Rights {
        self.rights[domain].get()
    }

    fn admission(&self, domain: usize) -> &AtomicU32 {
        &self.world.admissions[domain]
    }

    fn load(&self, register: u32) {
        self.take_signal();
        self.register.set(register);
    }

    fn protect(&self, domain: usize, key: Option<usize>) -> io::Result<()> {
        let pages = &self.world.pages;
        assert!(pages.iter().all(|other| Some(other.load(SeqCst)) != key), "a key is shared");
        pages[domain].store(key.unwrap_or(0), SeqCst);
        Ok(())
    }

    fn allocate(&self) -> Option<usize> {
        None
    }

    fn ring(&self, thread: usize) -> bool {
        self.world.doorbells[thread].swap(1, SeqCst);
        true
    }

    fn pause(&self, _: u32) {
        loom::thread::yield_now();
    }
}

/// Runs `threads` with `keys` keys, which the first domains have at the start.
fn check(keys: usize, preemptions: usize, threads: &'static [fn(&Thread)]) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(preemptions), 100_000);
    model.check(move || {
        let world = Arc::new(World::default());
        let first = Thread::new(&world, 0);
        (1..=keys).for_each(|key| world.keys.add(key));
        (0..keys).for_each(|domain| first.set(domain, Rights::Read));
        first.end();
        let spawn = |(index, &work): (usize, &fn(&Thread))| {
            let thread = Thread::new(&world, index);
            loom::thread::spawn(move || {
                work(&thread);
                thread.end();
            })
        };
        let others: Vec<_> = threads.iter().enumerate().skip(1).map(spawn).collect();
        threads[0](&first);
        first.end();
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn a_key_is_taken_from_a_thread_that_is_changing_its_rights() {
    fn user(thread: &Thread) {
        thread.set(0, Rights::Write);
        thread.set(0, Rights::Read);
    }
    check(1, 3, &[user, |thread| thread.set(1, Rights::Write)]);
}

#[test]
fn two_evictors_do_not_wait_for_each_other() {
    fn mover(thread: &Thread) {
        thread.set(0, Rights::Read);
        thread.set(1 + thread.index, Rights::Write);
    }
    check(1, 2, &[mover, mover]);
}

/// A system call would fail on a domain without its key.
#[test]
fn an_open_domain_keeps_its_key_while_another_key_is_idle() {
    fn user(thread: &Thread) {
        thread.set(0, Rights::Write);
        thread.set(1, Rights::None);
        assert_eq!(thread.can(0), Rights::Write);
    }
    check(2, 3, &[user, |thread| thread.set(2, Rights::Write)]);
}

#[test]
fn the_key_of_a_domain_that_ends_is_recalled_before_its_next_use() {
    fn replacer(thread: &Thread) {
        thread.blocked.set(true);
        thread.world.keys.lock(thread).release(thread, 0).unwrap();
        thread.blocked.set(false);
        thread.set(1, Rights::Read);
    }
    fn holder(thread: &Thread) {
        thread.rights[0].set(Rights::Write);
        thread.world.keys.join(thread, 0);
        thread.check();
    }
    check(1, 3, &[holder, replacer]);
}
