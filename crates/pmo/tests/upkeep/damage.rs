//! Plain pools whose files were harmed, or left by a crash.

use std::fs;
use std::sync::{Arc, Mutex};

use pmo::storage::Simulator;
use pmo::store::Progress;
use pmo::{PVec, Pool};

use crate::{home, open};

#[test]
fn a_flipped_cut_missing_or_foreign_file_is_mended_or_refused_and_a_check_names_it() {
    let (scratch, home) = home();
    let pool = open(&home, "pool");
    let root =
        pool.root(|tx| PVec::new(tx).and_then(|list| list.extend(tx, &[7u8; 9000]).map(|()| list)));
    let (root, disk) =
        (root.unwrap(), pool.detach().and_then(|()| Simulator::load(scratch.path())).unwrap());
    for name in ["identity", "log", "image", "seals"] {
        disk.save(scratch.path()).unwrap();
        let path = scratch.path().join("pool").join(name);
        let sound = fs::read(&path).unwrap();
        let flipped = |at: usize| Some([&sound[..at], &[!sound[at]], &sound[at + 1..]].concat());
        let last = sound.iter().rposition(|&byte| byte != 0).unwrap();
        let (cut, foreign) = (sound[..last].to_vec(), b"%PDF-1.7\n".repeat(30_000));
        for harmed in [flipped(0), flipped(last / 2), flipped(last), Some(cut), Some(foreign), None]
        {
            disk.save(scratch.path()).unwrap();
            harmed.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            let names_it = |error: pmo::Error| {
                assert_eq!(error.errno(), libc::EBADMSG, "{error}");
                assert!(error.to_string().contains(&format!("pool/{name}")), "{error}");
            };
            names_it(home.check("pool", None, &Progress::default()).unwrap_err());
            for read_only in [true, false] {
                match Pool::options().home(&home).read_only(read_only).open("pool") {
                    Ok(pool) => {
                        assert_eq!(pool.read(|it| it.get(root)?.to_vec(it)).unwrap(), [7; 9000])
                    }
                    Err(error) => names_it(error),
                }
            }
        }
    }
}

#[test]
fn recovery_shows_its_progress() {
    let (scratch, home) = home();
    let pool = open(&home, "pool");
    pool.root(|tx| PVec::new(tx)?.extend(tx, &[7u64; 400_000])).unwrap();
    let crashed = Simulator::load(scratch.path()).unwrap();
    drop(pool);
    crashed.save(scratch.path()).unwrap();
    let shares = Arc::new(Mutex::new(Vec::new()));
    let told = shares.clone();
    let progress =
        Progress::new(move |done, total| told.lock().unwrap().push(100 * done / total.max(1)));
    Pool::options().home(&home).progress(&progress).attach("pool").unwrap();
    let shares = shares.lock().unwrap();
    assert!(shares.len() > 3 && shares[0] < 50 && shares.last() == Some(&100), "{shares:?}");
}

#[test]
fn a_pipe_among_the_decisions_does_not_hang_a_recovery() {
    let (scratch, home) = home();
    let pool = open(&home, "pool");
    let crashed = Simulator::load(scratch.path()).unwrap();
    drop(pool);
    crashed.save(scratch.path()).unwrap();
    let [pipe, huge] =
        ["1", "2"].map(|number| scratch.path().join(format!(".nvthreads-tx-{number}")));
    rustix::fs::mkfifoat(rustix::fs::CWD, pipe, 0o666.into()).unwrap();
    fs::File::create(huge).unwrap().set_len(1 << 42).unwrap();
    open(&home, "pool").detach().unwrap();
}

#[test]
fn a_pool_behind_a_link_of_its_user_works_and_is_deleted_with_the_link() {
    let ((scratch, home), (elsewhere, _)) = (home(), home());
    std::os::unix::fs::symlink(elsewhere.path(), scratch.path().join("pool")).unwrap();
    open(&home, "pool").root(|_| Ok(1u8)).unwrap();
    assert!(elsewhere.path().join("log").exists());
    home.destroy("pool").unwrap();
    assert!(!scratch.path().join("pool").is_symlink() && !elsewhere.path().join("log").exists());
}

#[test]
fn a_forked_child_cannot_read_through_its_parents_handle() {
    let (_scratch, home) = home();
    let pool = open(&home, "pool");
    let root = pool.root(|_| Ok(1u8)).unwrap();
    // SAFETY: the child takes no lock but the allocator's, which glibc leaves free, and exits.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::_exit(pool.read(|view| view.get(root)).map_or_else(|error| error.errno(), |_| 0));
        }
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(libc::WEXITSTATUS(status), libc::EBADF);
}
