//! A real file system fills up. `tests/resume` does the same for the `process` mode.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use crate::harness::{self, Finished, Scratch, Watched, compile_linked};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// A directory with all that `fill` needs.
fn tools() -> Scratch {
    let scratch = Scratch::new();
    scratch.adopt(&compile_linked("tests/campaign/churn.c", &[]));
    scratch.adopt(&Path::new(TESTS).join("campaign/start"));
    scratch.adopt(&Path::new(TESTS).join("edges/fill"));
    symlink(harness::prefix().join("bin"), scratch.path("bin")).unwrap();
    scratch
}

fn all_went_on(done: Finished) {
    assert_eq!(done.success().text(), "named went on\nheap went on\nfile went on\npools went on\n");
}

#[test]
fn tmpfs() {
    let scratch = tools();
    let on_small_disk = |then: &str| {
        let script = format!("mkdir -p disk && mount -t tmpfs -o size=3500k none disk && {then}");
        scratch.command("unshare").args(["-Urm", "sh", "-c", &script]).arg(scratch.dir()).finish()
    };
    if !harness::have("unshare") || !on_small_disk("true").status.success() {
        return harness::skip("this user cannot mount a small disk in a namespace");
    }
    all_went_on(on_small_disk(r#"cd disk && "$0/fill" "$0""#));
}

#[test]
#[ignore = "boots an emulated machine"]
fn ext4() {
    let scratch = tools();
    let mut make = scratch.command("/sbin/mkfs.ext4");
    make.args(["-q", "-b", "4096", "-m", "0", "disk", "16M"]).finish().success();
    let mut guest = std::process::Command::new(Path::new(TESTS).join("guest-run"));
    guest.args(["--timeout", "1500", "--disk"]).arg(scratch.path("disk"));
    for file in ["churn", "start", "fill", "bin/nvthreads"] {
        guest.arg("--file").arg(scratch.path(file));
    }
    guest.args(["--", "busybox", "sh", "-c", r#"cd /disk && "$0/fill" "$0""#]).arg(scratch.dir());
    all_went_on(guest.start().within(Duration::from_secs(1600)).finish());
}
