//! The Rust examples of the manual, each with what it takes for granted. A test holds them to their
//! pages, line for line.

use crate::harness::{Scratch, Watched};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

/// Runs `example` in a process of its own, which has a scratch `PMO_HOME`.
fn apart(example: fn() -> Result) {
    const INSIDE: &str = "MANUAL_EXAMPLE";
    if std::env::var_os(INSIDE).is_some() {
        return example().unwrap();
    }
    let (scratch, thread) = (Scratch::new(), std::thread::current());
    let mut test = scratch.command(std::env::current_exe().unwrap());
    let done = test.args(["--exact", thread.name().unwrap()]).env(INSIDE, "1").finish().success();
    assert!(done.text().contains("1 passed"), "{done}");
}

#[test]
fn address_book() {
    apart(|| {
        // The example:
        use pmo::{PMap, PString, Persistent, Pool};

        #[derive(Persistent)]
        struct Book { edits: u64, phones: PMap<str, PString> }

        let pool = Pool::open("address book")?;
        let book = pool.root(|tx| Ok(Book { edits: 0, phones: PMap::new(tx)? }))?;
        pool.transaction(|tx| {
            tx.update(book, |tx, book| {
                book.edits += 1;
                let phone = PString::new(tx, "555 0100")?;
                let old = book.phones.insert(tx, "Ada", &phone)?;
                tx.dispose(old)
            })
        })?;
        let edits = pool.read(|view| view.get(book))?.edits;
        // Its end.
        assert_eq!(edits, 1);
        Ok(())
    });
}

#[test]
fn job_queue() {
    apart(|| {
        // The example:
        use pmo::{POrderedMap, PString, Persistent, Pool};

        #[derive(Persistent)]
        struct Job {
            command: PString,
            #[pmo(added)]   // jobs that an earlier version stored get 0
            attempts: u32,
        }

        let pool = Pool::open("jobs")?;
        let root = pool.root(POrderedMap::<(u64, u32), Job>::new)?;   // by due time, and then by number
        let next = pool.transaction(|tx| {
            let jobs = tx.get(root)?;
            for (key, command) in [((1700, 1), "back up"), ((900, 2), "send mail")] {
                let job = Job { command: PString::new(tx, command)?, attempts: 0 };
                jobs.insert(tx, &key, &job)?;
            }
            let Some((_, job)) = jobs.pop_first(tx)? else { return Ok(None) };
            let command = job.command.get(tx)?;
            tx.dispose(job).map(|()| Some(command))
        })?;

        let watcher = Pool::options().follow(true).attach("jobs")?;
        let due = watcher.read(|view| Ok(view.get(root)?.range(view, ..(2000, 0))?.count()))?;
        // Its end.
        assert_eq!((next.as_deref(), due), (Some("send mail"), 1));
        Ok(())
    });
}

#[test]
fn guarded_pool() {
    apart(|| {
        use pmo::Pool;
        let balance = Pool::open("ledger")?.root(|_| Ok(0i64))?;
        // The example:
        use pmo::domains::{Guarantee, Rights};

        let pool = Pool::options().guarded(Guarantee::best()).open("ledger")?;
        pool.transaction(|tx| tx.set(balance, &10))?;
        let _open = pool.permit(Rights::Read)?;   // lets ObjectIDs in other pools lead here
        // Its end.
        assert_eq!(pool.read(|view| view.get(balance))?, 10);
        Ok(())
    });
}

#[test]
fn domain() {
    apart(|| {
        use pmo::domains;
        // The example:
        use domains::{Domain, Guarantee, Rights};
        use std::sync::atomic::Ordering::Relaxed;

        domains::interpose!();   // once, in the executable

        let keys = Domain::new("session keys", 4096, Guarantee::best())?;   // or insist on PerThread
        let open = keys.open(Rights::Write)?;
        keys.bytes()[0].store(42, Relaxed);
        drop(open);
        // Its end.
        assert_eq!(keys.rights(), Rights::None);
        let _open = keys.open(Rights::Read)?;
        assert_eq!(keys.bytes()[0].load(Relaxed), 42);
        Ok(())
    });
}

#[test]
fn spaces() {
    apart(|| {
        // The example:
        let mut spaces = pmo::Spaces::open()?;
        let space = match spaces.recover()?[..] {
            [_main, known, ..] => known,
            _ => spaces.create()?,
        };
        spaces.switch(space)?;
        spaces.variable::<u64>("table", 1 << 30)?[7] += 1;
        spaces.persist()?;
        spaces.finish()?;
        // Its end.
        assert_eq!(spaces.get::<u64>("table")?[7], 1);
        Ok(())
    });
}

#[test]
fn private_variable() {
    apart(|| {
        // The example:
        let mut spaces = pmo::Spaces::open()?;
        spaces.with_private("keys", "key", 32, |key: &mut [u8]| key.fill(7))?;
        let first = spaces.read_private("key", |key: &[u8]| key[0])?;
        // Its end.
        assert_eq!(first, 7);
        Ok(())
    });
}
