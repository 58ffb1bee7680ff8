//! Spaces belong to the whole process, so this has one to itself.

#![cfg(all(feature = "runtime", not(loom)))]

use nvthreads::Runtime;
use pmo::{Home, Spaces};

#[test]
fn a_run_is_refused_while_spaces_are_open() {
    let scratch = tempfile::tempdir().unwrap();
    let run = || Runtime::builder().store(scratch.path().join("store")).run(|_| Ok(7));
    let spaces = Spaces::open_in(&Home::at(scratch.path().join("home")).unwrap()).unwrap();
    assert!(run().unwrap_err().to_string().contains("spaces are open"));
    drop(spaces);
    assert_eq!(run().unwrap(), 7);
}
