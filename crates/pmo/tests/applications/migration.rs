//! Types that change.

use pmo::storage::{Simulator, Walk};
use pmo::{
    Error, Home, Migrate, Oid, PBox, PDeque, PMap, POrderedMap, PString, PVec, Persistent, Pool,
    Result, Transaction,
};

use crate::{errno, follow, home, objects, open};

/// The same root around each release's `Job` and `Link`.
macro_rules! root {
    ($($more:tt)*) => {
        #[derive(Persistent)]
        pub struct Root {
            pub list: PVec<Job>,
            pub queue: PDeque<Option<Job>>,
            pub by_name: PMap<str, [Job; 2]>,
            pub by_time: POrderedMap<u32, (u8, PBox<Job>, Job)>,
            pub ring: Oid<Link>,
            pub shortcuts: PVec<Oid<Link>>,
            $($more)*
        }
    };
}

mod first {
    use super::*;

    #[derive(Persistent, Clone, Copy)]
    pub enum State {
        Waiting,
        Running(u8),
    }

    #[derive(Persistent, Clone, Copy)]
    pub struct Job {
        pub state: State,
        pub id: u32,
    }

    #[derive(Persistent)]
    pub struct Link {
        pub seconds: u32,
        pub next: Option<Oid<Link>>,
    }

    root!();

    pub fn make(count: u32) -> impl Fn(&mut Transaction<'_>) -> Result<Root> {
        move |tx| {
            let last = tx.alloc(&Link { seconds: 0, next: None })?;
            let (list, queue, by_name) = (PVec::new(tx)?, PDeque::new(tx)?, PMap::new(tx)?);
            let (by_time, shortcuts) = (POrderedMap::new(tx)?, PVec::new(tx)?);
            let mut root = Root { list, queue, by_name, by_time, ring: last, shortcuts };
            for id in 0..count {
                let job =
                    Job { state: [State::Waiting, State::Running(id as u8)][id as usize % 2], id };
                let boxed = PBox::new(tx, &job)?;
                root.list.push(tx, &job)?;
                root.queue.push_front(tx, &Some(job))?;
                root.by_name.insert(tx, &id.to_string(), &[job; 2])?;
                root.by_time.insert(tx, &id, &(1, boxed, job))?;
                root.ring = tx.alloc(&Link { seconds: id, next: Some(root.ring) })?;
                root.shortcuts.push(tx, &root.ring)?;
            }
            tx.set(last, &Link { seconds: 0, next: Some(root.ring) }).map(|()| root)
        }
    }
}

mod third {
    use super::*;

    #[derive(Persistent, Debug, PartialEq, Clone, Copy)]
    pub enum State {
        Waiting,
        Running(u8, #[pmo(added)] bool),
        Failed([u64; 3]),
        Done,
    }

    #[derive(Persistent, Debug, PartialEq, Clone, Copy)]
    pub struct Job {
        #[pmo(added = |_| Ok(3))]
        pub tries: u16,
        pub state: State,
        pub id: u32,
        #[pmo(added)]
        pub owner: Option<u64>,
    }

    #[derive(Persistent)]
    pub struct OldLink {
        seconds: u32,
        next: Option<Oid<Link>>,
    }

    #[derive(Persistent)]
    #[pmo(from = OldLink)]
    pub struct Link {
        pub time: PString,
        pub next: Option<Oid<Link>>,
    }

    impl Migrate<OldLink> for Link {
        fn migrate(tx: &mut Transaction<'_>, old: OldLink) -> Result<Self> {
            match old.seconds {
                u32::MAX => Err(Error::refused(libc::ERANGE, "too long")),
                seconds => {
                    Ok(Self { time: PString::new(tx, &format!("{seconds} s"))?, next: old.next })
                }
            }
        }
    }

    root!(#[pmo(added = PVec::new)] pub log: PVec<PString>,);

    pub fn check(pool: &Pool, count: u32) -> Result<()> {
        let root = pool.root::<Root>(|_| unreachable!())?;
        pool.read(|reader| {
            let root = reader.get(root)?;
            let mut link = root.ring;
            for id in (0..count).rev() {
                let state = [State::Waiting, State::Running(id as u8, false)][id as usize % 2];
                let (job, index) = (Job { tries: 3, state, id, owner: None }, id as usize);
                assert_eq!(root.list.get(reader, index)?, Some(job));
                assert_eq!(root.queue.get(reader, count as usize - 1 - index)?, Some(Some(job)));
                assert_eq!(root.by_name.get(reader, &id.to_string())?, Some([job; 2]));
                let (one, boxed, inline) = root.by_time.get(reader, &id)?.unwrap();
                assert_eq!((one, boxed.get(reader)?, inline), (1, job, job));
                assert_eq!(root.shortcuts.get(reader, index)?, Some(link));
                assert_eq!(reader.get(link)?.time.get(reader)?, format!("{id} s"));
                link = reader.get(link)?.next.unwrap();
            }
            assert_eq!((reader.get(link)?.next, root.log.len(reader)?), (Some(root.ring), 0));
            Ok(())
        })
    }
}

#[test]
fn all_that_the_root_leads_to_is_migrated_once() {
    let (_scratch, home) = home();
    open(&home).root(first::make(5000)).unwrap();
    assert_eq!(errno(third::check(&follow(&home), 5000)), libc::EACCES);
    third::check(&open(&home), 5000).unwrap();
    let commits = home.usage("pool", None).unwrap().commits;
    let pool = open(&home);
    third::check(&pool, 5000).unwrap();
    assert_eq!(home.usage("pool", None).unwrap().commits, commits);
    assert_eq!(errno(pool.root(first::make(0))), libc::EINVAL);
    pool.compact().unwrap();
    third::check(&follow(&home), 5000).unwrap();
    assert_eq!(home.collect(&["pool"], &Default::default()).unwrap().garbage.len(), 0);
}

#[test]
fn a_migration_that_fails_leaves_the_old_data() {
    let (_scratch, home) = home();
    let pool = open(&home);
    let root = pool.root(first::make(50)).unwrap();
    let set_last = |seconds| {
        let changed = pool.transaction(|tx| {
            let link = tx.get(root)?.shortcuts.get(tx, 0)?.unwrap();
            tx.update(link, |_, link| Ok(std::mem::replace(&mut link.seconds, seconds)))
        });
        changed.unwrap()
    };
    set_last(u32::MAX);
    let before = objects(&home);
    assert_eq!(errno(third::check(&pool, 50)), libc::ERANGE);
    assert_eq!((objects(&home), set_last(0)), (before, u32::MAX));
    third::check(&pool, 50).unwrap();
}

#[test]
fn a_migration_can_fail_at_each_write_and_sync() {
    let (scratch, before) = (home().0, Simulator::new());
    let path = scratch.path().join("home");
    let attach = || Pool::options().home(&Home::at(&path)?).attach("pool");
    before.on_disk(&path, || open(&Home::at(&path).unwrap()).root(first::make(9)).unwrap());
    let migrate = |disk: &Simulator| disk.on_disk(&path, || third::check(&attach()?, 9));
    let tally = Walk { cuts: 1, second_crash_every: 0, ..Walk::default() }.run(
        &before,
        migrate,
        |_| {},
        |disk, outcome| {
            let is_old = disk.on_disk(&path, || attach().unwrap().root(first::make(0)).is_ok());
            assert!(!(is_old && outcome.is_ok()));
            migrate(disk).unwrap();
        },
    );
    assert!(tally.exceeds(20));
}

#[test]
fn an_unknown_change_is_refused_at_the_root_and_can_be_made_by_hand() {
    #[derive(Persistent)]
    enum Old {
        A,
        B,
    }
    #[derive(Persistent, Debug, PartialEq)]
    enum Reordered {
        B,
        A,
    }
    let (_scratch, home) = home();
    let pool = open(&home);
    let convert = |tx: &mut Transaction<'_>, old: PVec<Old>| {
        let (new, values) = (PVec::new(tx)?, old.to_vec(tx)?);
        for value in values {
            new.push(tx, if let Old::A = value { &Reordered::A } else { &Reordered::B })?;
        }
        tx.dispose(old).map(|()| new)
    };
    assert!(!pool.migrate(convert).unwrap());
    pool.root(|tx| PVec::new(tx).and_then(|list| list.push(tx, &Old::B).map(|()| list))).unwrap();
    let message = pool.root(PVec::<Reordered>::new).unwrap_err().to_string();
    assert!(message.contains("Reordered") && message.contains("#[pmo("), "{message}");
    assert_eq!([(); 2].map(|()| pool.migrate(convert).unwrap()), [true, false]);
    let root = pool.root(PVec::<Reordered>::new).unwrap();
    assert_eq!(pool.read(|reader| reader.get(root)?.to_vec(reader)).unwrap(), [Reordered::B]);
}

#[test]
fn an_oid_may_name_what_rust_cannot_store() {
    struct OfC;
    #[derive(Persistent)]
    struct Root(Option<Oid<OfC>>);
    let (_scratch, home) = home();
    let pool = open(&home);
    let made = pool.root(|tx| Ok(Root(Some(Oid::from_bits(tx.alloc(&1u8)?.to_bits()))))).unwrap();
    #[derive(Persistent)]
    struct Grown(Option<Oid<OfC>>, #[pmo(added)] u8);
    let old = pool.read(|reader| reader.get(made)).unwrap().0;
    let root = pool.root::<Grown>(|_| unreachable!()).unwrap();
    assert_eq!(pool.read(|reader| reader.get(root)).unwrap().0, old);
}
