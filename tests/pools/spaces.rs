//! Spaces through petamem.h.

use std::time::Duration;

use crate::harness::{Scratch, Watched, compile_linked};
use crate::{case, json, program};

#[test]
fn spaces_work_inside_the_isolated_engine() {
    for name in ["one_pointer_two_values", "space_errors", "space_snapshots"] {
        let scratch = Scratch::new();
        let mut run = scratch.nvthreads(["run", "--persist", "named", "--"]);
        run.arg(program("spaces")).arg(name).finish().success();
    }
}

#[test]
fn private_domains_persist_with_their_space() {
    let scratch = Scratch::new();
    for name in ["private_first", "private_without_views", "private_again"] {
        case(&scratch, "spaces", name).finish().success();
    }
}

#[test]
fn a_sparse_space_is_small_and_the_command_checks_it() {
    let scratch = Scratch::new();
    case(&scratch, "spaces", "one_pointer_two_values").finish().success();
    let spaces = json(&scratch, &["check"]);
    assert_eq!(spaces.as_array().unwrap().len(), 3);
    for space in json(&scratch, &["list"]).as_array().unwrap() {
        let name = space["name"].as_str().unwrap();
        assert!(json(&scratch, &["info", name])["disk_bytes"].as_u64().unwrap() < 4 << 20);
        for action in ["compact", "gc"] {
            scratch.nvthreads(["pool", action, name]).finish().exits(1).says("is a space");
        }
    }
    assert_eq!(json(&scratch, &["gc", "--free"])["pools"], serde_json::json!([]));
}

#[test]
fn gups_continues_after_kills_from_its_last_persist() {
    let (scratch, gups) = (Scratch::new(), compile_linked("examples/gups.c", &[]));
    let start = |scratch: &Scratch, rounds: u64| {
        scratch.command(&gups).args(["3", "1", &rounds.to_string()]).start()
    };
    let number = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let mut acknowledged = 0;
    for run in 0..8 {
        let running = start(&scratch, u64::MAX);
        running.wait_for("\nround ");
        std::thread::sleep(Duration::from_micros(fastrand::u64(..10_000)));
        let text = running.kill().text();
        let (first, last) = (text.lines().next().unwrap(), text.lines().last().unwrap());
        assert_eq!(first.starts_with("continuing"), run > 0, "{text}");
        assert!((acknowledged..=acknowledged + 1).contains(&number(first)), "{text}");
        acknowledged = number(last);
    }
    let [resumed, undisturbed] = [&scratch, &Scratch::new()].map(|scratch| {
        let text = start(scratch, acknowledged + 2).finish().success().text();
        text.lines().last().unwrap().to_owned()
    });
    assert!(resumed.starts_with("checksum") && resumed == undisturbed);
}

/// Linux 6.1 can move only one mapping with each `mremap`, and has no `PAGEMAP_SCAN`.
#[test]
#[ignore = "boots an emulated machine"]
fn the_sum_of_the_spaces_may_exceed_memory() {
    const SCRIPT: &str = r#"for name; do PMO_HOME=/disk/$name "$0" $name || exit; done"#;
    let scratch = Scratch::new();
    scratch.command("mkfs.ext4").args(["-q", "-b", "4096", "image", "1G"]).finish().success();
    let mut guest = scratch.command(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest-run"));
    guest.envs(std::env::vars_os().filter(|(name, _)| name == "HOME" || name == "XDG_CACHE_HOME"));
    guest.args([
        "--user",
        "--kernel",
        "6.1",
        "--mem",
        "192",
        "--disk",
        "image",
        "--timeout",
        "900",
    ]);
    guest.arg("--file").arg(program("spaces")).args(["--", "busybox", "sh", "-c", SCRIPT]);
    guest.arg(program("spaces")).args(["space_recovery", "more_than_memory"]);
    guest.start().within(Duration::from_secs(1000)).finish().success();
}
