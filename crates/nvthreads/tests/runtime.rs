//! The Rust interface as a dependent crate uses it: from `cargo test`, many runs at once, without `unsafe`.

#![forbid(unsafe_code)]
#![cfg(all(feature = "runtime", not(loom)))]

use std::error::Error as StdError;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

use nvthreads::{
    Barrier, Builder, Commit, Condvar, Error, Mutex, Runtime, RwLock, Stored, SyncPolicy, Threads,
    thread,
};
use rustix::process::{Signal, getpid, kill_process};
use serde::Serialize;
use serde::de::DeserializeOwned;

type Outcome<T> = Result<T, Box<dyn StdError>>;

struct Store(Builder, tempfile::TempDir);

impl Store {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self(Runtime::builder().store(directory.path()), directory)
    }

    fn with(self, choose: impl FnOnce(Builder) -> Builder) -> Self {
        Self(choose(self.0), self.1)
    }

    /// With a watchdog.
    fn run<T: Serialize + DeserializeOwned>(
        &self,
        work: impl Fn(&Runtime) -> Outcome<T>,
    ) -> Result<T, Error> {
        self.0.run(|runtime| {
            thread::spawn(|| {
                std::thread::sleep(Duration::from_secs(120));
                std::process::abort();
            });
            work(runtime)
        })
    }

    fn crash(&self, work: impl Fn(&Runtime) -> Outcome<()>) {
        match self.run(work) {
            Err(Error::Ended(status)) => assert_eq!(status.signal(), Some(libc::SIGKILL)),
            other => panic!("{other:?}"),
        }
    }

    /// Whether the last run crashed, and both numbers of the pair.
    fn pair(&self) -> (bool, u64, u64) {
        self.run(|runtime| {
            let Pair { a, b, .. } = runtime.root("pair")?;
            Ok((runtime.crashed(), *a.lock(), *b.lock()))
        })
        .unwrap()
    }
}

fn kill() -> Outcome<()> {
    Ok(kill_process(getpid(), Signal::KILL)?)
}

#[derive(Stored)]
#[repr(C)]
struct Pair {
    a: Mutex<u64>,
    b: Mutex<u64>,
    changed: Condvar,
}

#[test]
fn threads_count_under_a_lock_and_the_count_outlives_the_run() {
    let store = Store::new();
    for expected in [4000, 8000] {
        let run = store.run(|runtime| {
            let pair: &Pair = runtime.root("pair")?;
            let threads = Vec::from_iter(
                (0..4).map(|_| thread::spawn(|| (0..1000).for_each(|_| *pair.a.lock() += 1))),
            );
            threads.into_iter().for_each(|thread| thread.join().unwrap());
            Ok(())
        });
        run.unwrap();
        assert_eq!(store.pair(), (false, expected, 0));
    }
}

#[test]
fn a_kill_keeps_finished_sections_and_frees_their_locks() {
    let store = Store::new().with(|builder| builder.sync(SyncPolicy::Always));
    store.crash(|runtime| {
        let pair: &Pair = runtime.root("pair")?;
        *pair.a.lock() = 1;
        let mut outer = pair.a.lock();
        (*outer, *pair.b.lock()) = (2, 2);
        kill()
    });
    assert_eq!(store.pair(), (true, 1, 0));
    assert_eq!(store.pair(), (false, 1, 0));
}

#[test]
fn what_saw_an_unfinished_region_is_lost_with_it() {
    static OUTER: Mutex<()> = Mutex::new(());
    let store = Store::new().with(|builder| builder.sync(SyncPolicy::Always));
    store.crash(|runtime| {
        let pair: &Pair = runtime.root("pair")?;
        let copier = thread::spawn(|| {
            let mut a = pair.changed.wait_while(pair.a.lock(), |a| *a == 0);
            *pair.b.lock() = std::mem::take(&mut *a);
        });
        let _outer = OUTER.lock();
        *pair.a.lock() = 42;
        pair.changed.notify_one();
        copier.join().unwrap();
        assert_eq!(*pair.b.lock(), 42);
        kill()
    });
    assert_eq!(store.pair(), (true, 0, 0));
}

#[test]
fn a_panic_in_a_section_ends_the_run_and_keeps_none_of_it() {
    let store = Store::new();
    let run = store.run(|runtime| {
        let pair: &Pair = runtime.root("pair")?;
        *pair.a.lock() = 1;
        assert!(thread::spawn(|| panic!("harmless")).join().is_err());
        let _ = thread::spawn(|| {
            let mut b = pair.b.lock();
            *b = 2;
            panic!("half way");
        })
        .join();
        Ok(())
    });
    assert!(matches!(&run, Err(Error::Panicked(text)) if text.contains("half way")), "{run:?}");
    assert_eq!(store.pair(), (true, 1, 0));
}

#[test]
fn scoped_threads_share_a_slice_in_step() {
    let store = Store::new();
    let sums = store.run(|runtime| {
        let numbers: &RwLock<[u32]> = runtime.root_slice("numbers", 100_000)?;
        let (barrier, sums) = (Barrier::new(4), Mutex::new(Vec::new()));
        let mut all = numbers.write();
        thread::scope(|scope| {
            all.chunks_mut(30_000).for_each(|part| drop(scope.spawn(|| part.fill(1))))
        });
        drop(all);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    numbers.write()[7] += 1;
                    barrier.wait();
                    sums.lock().push(numbers.read().iter().sum::<u32>());
                });
            }
        });
        Ok(sums.into_inner())
    });
    assert_eq!(sums.unwrap(), [100_004; 4]);
}

#[test]
fn locks_can_be_tried_and_waits_time_out() {
    let run = Store::new().run(|runtime| {
        let (mutex, lock, condvar) = (Mutex::new(0), RwLock::new(0), Condvar::new());
        let (guard, timed_out) = condvar.wait_timeout(mutex.lock(), Duration::from_millis(5));
        let reading = lock.read();
        let seen = [
            timed_out,
            mutex.try_lock().is_none(),
            lock.try_write().is_none(),
            lock.try_read().is_some(),
            runtime.checkpoint().is_err(),
        ];
        drop((guard, reading));
        Ok(seen)
    });
    assert_eq!(run.unwrap(), [true; 5]);
}

#[test]
fn only_checkpoints_commit_when_that_is_asked_for() {
    let store = Store::new().with(|builder| builder.commit(Commit::Explicit));
    let run = store.run(|runtime| -> Outcome<()> {
        let pair: &Pair = runtime.root("pair")?;
        *pair.a.lock() = 1;
        runtime.checkpoint()?;
        *pair.b.lock() = 1;
        Err("gave up".into())
    });
    assert!(matches!(&run, Err(Error::Failed(text)) if text == "gave up"), "{run:?}");
    assert_eq!(store.pair(), (true, 1, 0));
}

#[test]
fn a_root_of_another_type_or_length_is_refused() {
    #[derive(Stored)]
    #[repr(C)]
    struct Swapped {
        b: Mutex<u64>,
        a: Mutex<u64>,
        changed: Condvar,
    }
    let store = Store::new();
    store.pair();
    let run = store.run(|runtime| {
        runtime.root_slice::<Mutex<[u8]>>("bytes", 3)?;
        let errors = [
            runtime.root::<Swapped>("pair").err(),
            runtime.root_slice::<RwLock<[u8]>>("bytes", 3).err(),
            runtime.root_slice::<Mutex<[u8]>>("bytes", 4).err(),
        ];
        Ok(errors.map(|error| matches!(error, Some(Error::Changed(_)))))
    });
    assert_eq!(run.unwrap(), [true; 3]);
}

#[test]
fn a_foreign_store_is_an_error_that_names_it() {
    let store = Store::new();
    std::fs::write(store.1.path().join("thesis.tex"), "mine").unwrap();
    let (run, path) = (store.run(|_| Ok(())), store.1.path().to_str().unwrap());
    assert!(matches!(&run, Err(Error::Stopped(text)) if text.contains(path)), "{run:?}");
}

#[test]
fn shared_threads_keep_whole_sections_in_the_same_store() {
    let store = Store::new();
    store
        .run(|runtime| Ok(std::mem::replace(&mut *runtime.root::<Pair>("pair")?.a.lock(), 5)))
        .unwrap();
    let store = store.with(|builder| builder.threads(Threads::Shared));
    store.crash(|runtime| {
        let pair: &Pair = runtime.root("pair")?;
        let copier = thread::spawn(|| {
            let a = pair.changed.wait_while(pair.a.lock(), |a| *a == 5);
            *pair.b.lock() = *a;
        });
        *pair.a.lock() += 1;
        pair.changed.notify_one();
        copier.join().unwrap();
        runtime.checkpoint()?;
        let mut a = pair.a.lock();
        *a = 0;
        std::thread::sleep(Duration::from_millis(300));
        kill()
    });
    assert_eq!(store.pair(), (true, 6, 6));
    assert_eq!(store.pair(), (false, 6, 6));
    let always = store.with(|builder| builder.sync(SyncPolicy::Always));
    assert!(matches!(always.run(|_| Ok(())), Err(Error::Option(_))));
}

#[test]
fn a_reference_from_a_guard_may_go_over_a_channel() {
    for length in [2, 1 << 20] {
        let store = Store::new();
        let seen = store.run(|runtime| {
            let numbers: &Mutex<[u64]> = runtime.root_slice("numbers", length)?;
            let mut guard = numbers.lock();
            let (there, back) = (mpsc::channel::<&mut u64>(), mpsc::channel());
            let number = &mut guard[length / 2];
            Ok(thread::scope(move |scope| {
                scope.spawn(move || {
                    let number = there.1.recv().unwrap();
                    *number += 1;
                    back.0.send(number).unwrap();
                });
                *number = 41;
                there.0.send(number).unwrap();
                *back.1.recv().unwrap()
            }))
        });
        let stored = store.run(|runtime| {
            Ok(runtime.root_slice::<Mutex<[u64]>>("numbers", length)?.lock()[length / 2])
        });
        assert_eq!((seen.unwrap(), stored.unwrap()), (42, 42));
    }
}

#[test]
fn each_small_write_to_a_large_value_is_kept_also_the_kernels() {
    const LENGTH: usize = 8 << 20;
    let store = Store::new();
    let run = store.run(|runtime| {
        let bytes: &Mutex<[u8]> = runtime.root_slice("bytes", LENGTH)?;
        thread::scope(|scope| {
            for step in [104_729, 7919] {
                scope.spawn(move || (1..=1000).for_each(|n| bytes.lock()[n * step % LENGTH] += 1));
            }
        });
        let (mut reader, mut writer) = std::io::pipe()?;
        std::io::Write::write_all(&mut writer, &[100])?;
        Ok(std::io::Read::read(&mut reader, &mut bytes.lock()[LENGTH - 100_000..][..1])?)
    });
    let sum = store.run(|runtime| {
        let bytes = runtime.root_slice::<Mutex<[u8]>>("bytes", LENGTH)?.lock();
        Ok(bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>())
    });
    assert_eq!((run.unwrap(), sum.unwrap()), (1, 2100));
}

#[test]
fn an_explicit_checkpoint_takes_values_that_are_held_or_lent() {
    let store = Store::new().with(|builder| builder.commit(Commit::Explicit));
    store.crash(|runtime| {
        let pair: &Pair = runtime.root("pair")?;
        let mut a = pair.a.lock();
        let lent = &mut *a;
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut b = pair.b.lock();
                (*lent, *b) = (1, 2);
                runtime.checkpoint().unwrap();
                (*lent, *b) = (*lent + 2, 4);
            });
        });
        kill()
    });
    assert_eq!(store.pair(), (true, 1, 2));
}

#[test]
fn atomics_in_a_root_need_shared_threads() {
    let count = |runtime: &Runtime| -> Outcome<u64> {
        let [count]: &[AtomicU64; 1] = runtime.root("count")?;
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..10_000).for_each(|_| _ = count.fetch_add(1, Relaxed)));
            }
        });
        Ok(count.load(Relaxed))
    };
    let store = Store::new();
    let refused = store.run(count);
    assert!(matches!(&refused, Err(Error::Failed(text)) if text.contains("Shared")), "{refused:?}");
    let store = store.with(|builder| builder.threads(Threads::Shared));
    assert_eq!([(); 2].map(|()| store.run(count).unwrap()), [20_000, 40_000]);
}
