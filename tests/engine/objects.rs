//! Named objects, and what the subcommands tell of them.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::harness::Watched;
use crate::steps::{MODES, Steps};

#[test]
fn the_functions_keep_their_contract() {
    for mode in MODES {
        Steps::new(mode).print("contract");
    }
}

#[test]
fn objects_keep_their_bytes_and_addresses_over_exits_and_crashes() {
    for mode in MODES {
        let steps = Steps::new(mode);
        let address = steps.print("address");
        assert_eq!(steps.print("crashed print add point-nvmalloc"), "000 0");
        assert_eq!(steps.scratch.inspect("store")["state"], "clean");
        steps.crash("", "add checkpoint add");
        assert_eq!(steps.scratch.inspect("store")["state"], "crashed");
        assert_eq!(steps.exported(), 2);
        assert_eq!(steps.print("crashed print follow address"), format!("111 2 unnamed {address}"));
        assert_eq!(steps.print("crashed"), "000");
    }
}

#[test]
fn a_stored_mutex_is_free_after_a_restart() {
    for mode in MODES {
        let steps = Steps::new(mode);
        steps.crash("--sync always", "lock lock-stored add unlock unlock-stored lock-stored");
        assert_eq!(steps.print("lock-stored print unlock-stored"), "1");
        steps.crash("--commit explicit", "lock-stored add checkpoint");
        assert_eq!(steps.print("lock-stored print unlock-stored"), "2");
    }
}

#[test]
fn threads_that_ask_for_one_name_get_one_object() {
    let steps = Steps::new("named");
    steps.print("names");
    assert_eq!(steps.scratch.inspect("store")["objects"].as_array().unwrap().len(), 501);
    let done = steps.scratch.nvthreads(["export", "store", "object 499"]).finish();
    assert_eq!(done.success().stdout, [1; 4]);
}

#[test]
fn inspect_and_export_see_a_running_store_and_count_from_its_making() {
    let steps = Steps::new("named");
    steps.print("lock add unlock lock add unlock");
    let first = steps.scratch.inspect("store");
    assert_eq!(first["objects"], json!([{"name": "root", "size": 56}]));
    let running = steps.hang("", "add checkpoint add");
    let second = steps.scratch.inspect("store");
    assert_eq!((&second["state"], steps.exported()), (&json!("running"), 3));
    for counter in ["commits", "logged_bytes"] {
        assert!(
            Some(1) < first[counter].as_u64() && first[counter].as_u64() < second[counter].as_u64()
        );
    }
    steps.scratch.nvthreads(["check", "store"]).finish().success();
    steps.scratch.nvthreads(["export", "store", "other"]).finish().exits(1).says("\"other\"");
    running.kill();
    assert!(steps.scratch.nvthreads(["inspect", "store"]).finish().text().contains("crashed"));
}

#[test]
fn recover_replays_the_log_and_the_program_still_learns_of_the_crash() {
    let steps = Steps::new("named");
    steps.crash("", "add checkpoint");
    for _ in 0..2 {
        steps.scratch.nvthreads(["recover", "store"]).finish().success();
    }
    assert_eq!(steps.scratch.inspect("store")["log_bytes"], 0);
    assert_eq!(steps.print("crashed print"), "111 1");
}

#[test]
fn check_lists_pointers_into_volatile_memory() {
    let listed = |mode, step| {
        let steps = Steps::new(mode);
        steps.print(step);
        let report = steps.scratch.nvthreads(["check", "store"]).finish().success().text();
        report.contains("\"root\", at offset 48")
    };
    assert!(listed("named", "point-global") && listed("heap", "point-global"));
    assert!(listed("named", "point-malloc") && !listed("heap", "point-malloc"));
    assert!(!listed("named", "point-nvmalloc"));
}

#[test]
fn a_heap_keeps_what_a_name_reaches_and_collects_the_rest() {
    let steps = Steps::new("heap");
    steps.print("point-malloc");
    for _ in 0..3 {
        steps.crash("", "leak add checkpoint");
    }
    let allocated = || steps.scratch.inspect("store")["allocated_bytes"].as_u64().unwrap();
    assert_eq!(allocated() >> 23, 1);
    assert_eq!(steps.print("follow"), "malloc");
    assert!(allocated() < 1 << 20);
}

#[test]
fn a_heap_with_no_name_says_that_nothing_is_kept() {
    let steps = Steps::new("heap");
    steps.command("", "").finish().success().says("nothing will be kept");
    assert_eq!(steps.command("", "add").finish().success().stderr, "");
}

#[test]
fn a_store_spans_a_tebibyte_and_takes_space_only_for_its_data() {
    let steps = Steps::new("named");
    steps.crash("", "write-huge checkpoint");
    steps.print("read-huge");
    assert!(steps.scratch.inspect("store")["disk_bytes"].as_u64().unwrap() < 100 << 20);
}

#[test]
fn the_log_stays_bounded() {
    let steps = Steps::new("named");
    steps.crash("--sync always", "churn");
    let store = steps.scratch.inspect("store");
    assert!(store["logged_bytes"].as_u64().unwrap() > 390 << 20, "{store}");
    assert!(store["disk_bytes"].as_u64().unwrap() < 200 << 20, "{store}");
    assert_eq!(steps.exported(), 400);
}

#[test]
fn long_turnover_leaves_the_files_within_twice_the_live_data() {
    let steps = Steps::new("named");
    let live: u64 = steps.print("turn-over").parse().unwrap();
    // This moves the log into the image.
    steps.scratch.nvthreads(["recover", "store"]).finish().success();
    let files = std::fs::read_dir(steps.scratch.path("store")).unwrap().map(Result::unwrap);
    let taken = |file: std::fs::DirEntry| 512 * file.metadata().unwrap().blocks();
    let beside_log: u64 = files.filter(|file| file.file_name() != "log").map(taken).sum();
    assert!((live..2 * live).contains(&beside_log), "{beside_log} bytes for {live}");
}

#[test]
fn a_store_can_be_copied_and_moved() {
    let steps = Steps::new("heap");
    steps.crash("", "add point-malloc checkpoint");
    let script = "tar cf archive store && rm -r store && mkdir far && tar xf archive -C far \
                  && mv far/store .";
    steps.scratch.command("sh").args(["-c", script]).finish().success();
    assert!(steps.scratch.path("archive").metadata().unwrap().len() < 100 << 20);
    assert_eq!(steps.print("print follow"), "1 malloc");
}
