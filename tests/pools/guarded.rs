//! One suite for guarded pools: on this machine, in the isolated engine, and on keys in a guest.

use std::process::Command;
use std::time::Duration;

use crate::harness::{Finished, Scratch, Watched};
use crate::{case, program};

const CASES: [&str; 4] = ["guarded_rights", "guarded_growth", "guarded_threads", "guarded_signals"];

fn in_mode(scratch: &Scratch, mode: &str, case: &str) -> Command {
    let mut command = scratch.nvthreads(["run", "--persist", mode, "--"]);
    command.arg(program("guarded")).arg(case);
    command
}

/// The program has printed the report that it expects.
fn is_reported(done: Finished) {
    let report = format!("nvthreads: violation: {}", done.text());
    assert!(report.contains("may not read"));
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&done.status), Some(libc::SIGSEGV));
    done.says(&report);
}

/// With keys, only eviction makes system calls. Page tables take one for each change.
fn has_the_counts(text: &str) {
    let line = text.lines().find(|line| line.starts_with("p")).unwrap_or_default();
    match line.strip_prefix("per-thread 0 ") {
        Some(evicting) => assert!(evicting.parse::<u32>().unwrap() >= 1000, "{text}"),
        None => assert_eq!(line, "process-wide 2000 2000", "{text}"),
    }
}

#[test]
fn guarded_pools_work_with_ordinary_threads() {
    for name in CASES {
        case(&Scratch::new(), "guarded", name).finish().success();
    }
    is_reported(case(&Scratch::new(), "guarded", "guarded_report").finish());
    has_the_counts(&case(&Scratch::new(), "guarded", "guarded_calls").finish().success().text());
}

#[test]
fn rights_are_per_thread_inside_the_isolated_engine() {
    for mode in ["named", "heap"] {
        for name in CASES {
            in_mode(&Scratch::new(), mode, name).env("NEEDS_PER_THREAD", "1").finish().success();
        }
        is_reported(in_mode(&Scratch::new(), mode, "guarded_report").finish());
    }
}

#[test]
fn guarded_pools_work_under_the_resume_engine() {
    in_mode(&Scratch::new(), "process", "guarded_signals").finish().success();
}

#[test]
#[ignore = "boots an emulated machine"]
fn guarded_pools_work_on_protection_keys() {
    const SCRIPT: &str = r#"for name; do PMO_HOME=$name "$0" $name 2>log || { tail log; exit 1; }; done
        PMO_HOME=compacted "$UPKEEP" a_compacted_pool_stays_guarded || exit 1
        PMO_HOME=report "$0" guarded_report; [ $? = 139 ]"#;
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest-run"));
    guest.args(["--user", "--smp", "2", "--timeout", "900", "--env", "NEEDS_PER_THREAD=1"]);
    for (name, path) in [("UPKEEP", program("upkeep")), ("NVTHREADS", Scratch::new().binary())] {
        guest.arg("--file").arg(&path).arg("--env").arg(format!("{name}={}", path.display()));
    }
    guest.arg("--file").arg(program("guarded")).args(["--", "busybox", "sh", "-c", SCRIPT]);
    guest.arg(program("guarded")).args(CASES).arg("guarded_calls").env_remove("LD_LIBRARY_PATH");
    let text = guest.start().within(Duration::from_secs(1000)).finish().success().text();
    has_the_counts(&text);
    let expected = text.lines().find(|line| line.starts_with("thread ")).unwrap();
    assert!(text.contains(&format!("nvthreads: violation: {expected}")), "{text}");
    println!("{text}");
}
