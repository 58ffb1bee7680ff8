//! One suite for every back end: it runs on what this machine has, and on real keys in a guest.
#![allow(unsafe_code)]

mod rig;

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, OnceLock};
use std::thread::scope;

use domains::{Backend, Domain, Guarantee, Rights};
use rig::{kernel_can_write, make, per_thread, reach};

domains::interpose!();

const RIGHTS: [Rights; 3] = [Rights::None, Rights::Read, Rights::Write];

macro_rules! cases {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        fn $name() {
            rig::passes(stringify!($name), || $body);
        }
    )*};
}

/// `own` where rights are per thread, and else `shared`.
fn expected(own: Rights, shared: Rights) -> Rights {
    if per_thread() { own } else { shared }
}

fn block_all_signals() {
    // SAFETY: the set is filled before it is read.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

fn take_key() -> Option<i64> {
    // SAFETY: the call takes no memory. The key is left write-protected.
    Some(unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, 2) }).filter(|&key| key > 0)
}

cases! {
    fn four_threads_have_different_rights_over_4096_domains() {
        rig::use_one_processor();
        let (domains, barrier) = (make(4096), Barrier::new(4));
        let rights = |thread: u32, domain: usize| RIGHTS[domain / 3_usize.pow(thread) % 3];
        let run = |thread| {
            for (index, domain) in domains.iter().enumerate() {
                domain.set(rights(thread, index)).unwrap();
            }
            barrier.wait();
            let wrong = domains.iter().enumerate().filter(|&(index, domain)| {
                let most = (0..4).map(|other| rights(other, index)).max().unwrap();
                let right = expected(rights(thread, index), most);
                (reach(domain), domain.rights()) != (right, right)
            });
            let wrong = wrong.count();
            barrier.wait();
            wrong
        };
        scope(|scope| {
            let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || run(thread)));
            assert_eq!(threads.map(|thread| thread.join().unwrap()), [0; 4]);
        });
        assert!(domains.iter().step_by(41).all(|domain| reach(domain) == Rights::None));
    }

    fn keys_are_evicted_while_other_threads_run() {
        let (domains, stop) = (make(80), AtomicBool::new(false));
        let (own, passing) = domains.split_at(40);
        let work = |mine: &[Domain]| {
            mine.iter().for_each(|domain| domain.set(Rights::Write).unwrap());
            let mut rounds = 0_u8;
            while rounds < 3 || !stop.load(SeqCst) {
                for domain in mine {
                    assert_eq!(domain.bytes()[0].swap(rounds % 3 + 1, SeqCst).min(1), rounds.min(1));
                    let other = &passing[fastrand::usize(..passing.len())];
                    assert!(reach(other) <= expected(Rights::None, Rights::Write));
                }
                rounds = rounds.saturating_add(1);
            }
        };
        scope(|scope| {
            own.chunks(20).for_each(|mine| drop(scope.spawn(move || work(mine))));
            let wrong = (0..1000).filter(|round| {
                let (domain, rights) = (&passing[round % passing.len()], RIGHTS[1 + round % 2]);
                let _open = domain.open(rights).unwrap();
                reach(domain) != rights
            });
            let wrong = wrong.count();
            stop.store(true, SeqCst);
            assert_eq!(wrong, 0);
        });
    }

    fn a_thread_that_blocks_all_signals_gives_up_its_key_and_gets_it_back() {
        let (domains, barrier) = (make(40), Barrier::new(2));
        scope(|scope| {
            scope.spawn(|| {
                domains[0].set(Rights::Write).unwrap();
                block_all_signals();
                barrier.wait();
                barrier.wait();
                domains[0].bytes()[0].store(1, SeqCst);
            });
            barrier.wait();
            domains[1..].iter().for_each(|domain| domain.set(Rights::Write).unwrap());
            // glibc sends the same signal for this, and still gets its answer.
            // SAFETY: the user stays the same.
            assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
            barrier.wait();
        });
    }

    fn a_thread_older_than_the_domain_can_open_it() {
        let (domains, barrier) = (OnceLock::<Vec<Domain>>::new(), Barrier::new(2));
        scope(|scope| {
            scope.spawn(|| {
                barrier.wait();
                let domain = &domains.wait()[0];
                for rights in [Rights::None, Rights::Write, Rights::Read, Rights::None] {
                    domain.set(rights).unwrap();
                    assert_eq!(reach(domain), rights);
                }
            });
            barrier.wait();
            domains.get_or_init(|| make(1));
        });
    }

    fn rights_are_not_inherited_and_end_with_their_thread() {
        let domain = &make(1)[0];
        let open = domain.open(Rights::Read).unwrap();
        for _ in 0..40 {
            let run = || (reach(domain), domain.set(Rights::Write)).0;
            let found = scope(|scope| scope.spawn(run).join().unwrap());
            assert_eq!((found, reach(domain)), (expected(Rights::None, Rights::Read), Rights::Read));
        }
        drop(open);
        assert_eq!(reach(domain), Rights::None);
    }

    fn guards_end_in_any_order() {
        let domain = &make(1)[0];
        let [read, write, again] = [1, 2, 2].map(|index| domain.open(RIGHTS[index]).unwrap());
        drop((read, write));
        domain.set(Rights::None).unwrap();
        assert_eq!(reach(domain), Rights::Write);
        domain.set(Rights::Read).unwrap();
        drop(again);
        assert_eq!(reach(domain), Rights::Read);
    }

    fn a_new_domain_has_neither_the_rights_nor_the_bytes_of_an_old_one() {
        for _ in 0..40 {
            let domain = &make(1)[0];
            assert_eq!((domain.rights(), reach(domain)), (Rights::None, Rights::None));
            domain.set(Rights::Write).unwrap();
            assert_eq!(domain.bytes()[0].swap(1, SeqCst), 0);
        }
    }

    fn system_calls_reach_an_open_domain_while_many_others_come_and_go() {
        let domains = make(60);
        assert!(!kernel_can_write(&domains[0]));
        domains[0].set(Rights::Write).unwrap();
        for domain in &domains[1..] {
            let _open = domain.open(Rights::Write).unwrap();
            assert!(kernel_can_write(domain) && kernel_can_write(&domains[0]));
        }
        domains.iter().for_each(|domain| domain.set(Rights::Write).unwrap());
        for domain in &domains {
            domain.set(Rights::Write).unwrap();
            assert!(kernel_can_write(domain));
        }
    }

    fn a_key_lost_during_a_handler_is_not_restored_by_its_return() {
        static DOMAINS: OnceLock<Vec<Domain>> = OnceLock::new();
        static STEP: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn wait(_: i32, _: *mut libc::c_void, _: *mut libc::ucontext_t) {
            assert!(kernel_can_write(&DOMAINS.wait()[0]));
            STEP.store(1, SeqCst);
            while STEP.load(SeqCst) != 2 {
                std::thread::yield_now();
            }
        }
        // This handler is older than the domains.
        rig::handle(libc::SIGUSR1, wait);
        let domains = DOMAINS.get_or_init(|| make(30));
        let thread = std::thread::spawn(|| {
            domains[0].set(Rights::Write).unwrap();
            // SAFETY: the signal has a handler.
            unsafe { libc::raise(libc::SIGUSR1) };
            // The kernel looks at the register alone, with no fault that could mend it.
            (domains[1..].iter().any(kernel_can_write), reach(&domains[0]))
        });
        while STEP.load(SeqCst) != 1 {
            std::thread::yield_now();
        }
        domains[1..].iter().for_each(|domain| domain.set(Rights::Write).unwrap());
        STEP.store(2, SeqCst);
        assert_eq!(thread.join().unwrap(), (!per_thread(), Rights::Write));
    }

    fn a_forked_child_has_the_rights_of_its_one_thread() {
        let (domains, barrier) = (make(40), Barrier::new(2));
        domains[1].set(Rights::Read).unwrap();
        let mut status = -1;
        scope(|scope| {
            scope.spawn(|| (domains[0].set(Rights::Write), barrier.wait(), barrier.wait()));
            barrier.wait();
            // SAFETY: the child uses only the domains, and leaves at once.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    let opened = domains[2..].iter().all(|it| it.set(Rights::Write).is_ok());
                    let found = [reach(&domains[0]), reach(&domains[1])];
                    libc::_exit(i32::from(!opened || found != [Rights::None, Rights::Read]));
                }
                libc::waitpid(child, &mut status, 0);
            }
            barrier.wait();
        });
        assert_eq!(status, 0);
    }

    fn the_keys_of_other_code_are_left_alone() {
        if !Backend::hardware_has_keys() {
            return eprintln!("SKIPPED the keys of other code: this CPU has none");
        }
        let mut taken: Vec<_> = std::iter::from_fn(take_key).collect();
        let refusal = Domain::new("refused", 1, Guarantee::PerThread).unwrap_err();
        assert!(refusal.errno() == libc::ENOTSUP && refusal.to_string().contains("other code"));
        for key in taken.drain(..3) {
            // SAFETY: no page has the key.
            unsafe { libc::syscall(libc::SYS_pkey_free, key) };
        }
        let theirs = Domain::new("a page with their key", 1, Guarantee::ProcessWide).unwrap();
        // SAFETY: the page holds nothing.
        unsafe { libc::syscall(libc::SYS_pkey_mprotect, theirs.bytes().as_ptr(), 4096, 3, taken[0]) };
        let domains = make(20);
        domains.iter().for_each(|domain| domain.set(Rights::Write).unwrap());
        assert!(domains.iter().all(|domain| reach(domain) == Rights::Write));
        assert_eq!(reach(&theirs), Rights::Read);
    }

    fn a_guarantee_is_given_or_refused() {
        match Domain::new("strict", 1, Guarantee::PerThread) {
            Ok(domain) => assert!(per_thread() && domain.backend() == Backend::Keys),
            Err(error) => assert!(!per_thread() && error.errno() == libc::ENOTSUP),
        }
        let (_own, shared) = (make(1), Domain::new("shared", 1, Guarantee::ProcessWide).unwrap());
        shared.set(Rights::Read).unwrap();
        assert_eq!(scope(|scope| scope.spawn(|| reach(&shared)).join().unwrap()), Rights::Read);
        assert_eq!(Domain::new("empty", 0, Guarantee::best()).unwrap_err().errno(), libc::EINVAL);
    }
}

#[test]
fn a_violation_is_reported_once_and_is_fatal() {
    let done = rig::alone("a_violation_is_reported_once_and_is_fatal", || {
        let domain = Domain::new("ledger", 8192, Guarantee::best()).unwrap();
        let offend = || {
            let _open = domain.open(Rights::Read).unwrap();
            // SAFETY: the call takes no memory.
            eprintln!("{} {:p}", unsafe { libc::gettid() }, &domain.bytes()[4100]);
            domain.bytes()[4100].store(1, SeqCst);
        };
        let clerk = std::thread::Builder::new().name("clerk".into());
        scope(|scope| drop(clerk.spawn_scoped(scope, offend)));
    });
    let text = String::from_utf8(done.stderr).unwrap();
    let (facts, report) = text.split_once('\n').unwrap();
    let (id, address) = facts.split_once(' ').unwrap();
    let line = format!("thread {id} \"clerk\" may not write domain 1 (ledger) at {address}");
    assert_eq!(report, format!("nvthreads: violation: {line}\n"));
    assert_eq!(done.status.signal(), Some(libc::SIGSEGV));
}

#[test]
#[ignore = "boots an emulated machine"]
fn the_suite_passes_on_protection_keys() {
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/guest-run"));
    guest.args(["--user", "--smp", "2", "--timeout", "1800", "--env"]);
    guest.arg(format!("{}=1", rig::NEEDS_KEYS)).arg("--").arg(std::env::current_exe().unwrap());
    let done = guest.env_remove("LD_LIBRARY_PATH").output().unwrap();
    let text = String::from_utf8_lossy(&done.stdout) + String::from_utf8_lossy(&done.stderr);
    assert!(
        done.status.success() && text.contains(" 13 passed") && !text.contains("SKIP"),
        "{text}"
    );
}
