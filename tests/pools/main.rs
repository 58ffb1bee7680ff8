//! Pools through pmo.h and `nvthreads pool`.

#[path = "../harness/mod.rs"]
mod harness;
mod upkeep;

mod guarded;
mod pmemobj;
mod spaces;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use harness::{Scratch, Watched, compile_linked};
use serde_json::Value;

fn program(name: &str) -> PathBuf {
    compile_linked(&format!("tests/pools/{name}.c"), &[])
}

fn case(scratch: &Scratch, file: &str, case: &str) -> Command {
    let mut command = scratch.command(program(file));
    command.arg(case).env("NVTHREADS", scratch.binary());
    command
}

fn json(scratch: &Scratch, arguments: &[&str]) -> Value {
    let done = scratch.nvthreads(["pool", "--json"]).args(arguments).finish().success();
    serde_json::from_str(&done.text()).unwrap()
}

macro_rules! cases {
    ($($file:ident: $($case:ident)*;)*) => {$($(
        #[test]
        fn $case() {
            case(&Scratch::new(), stringify!($file), stringify!($case)).finish().success();
        }
    )*)*};
}

cases! {
    calls: stores bad_input names keys transactions threads cold_pages closed_streams short_names;
    applications: locks strict follower memory_limits adopted_snapshots;
    sharing: holds following copies moves;
    scale: growth;
    spaces: space_errors space_recovery page_tables_are_kept space_grants space_snapshots
        large_arrays_are_staggered one_run_at_a_time private_across_switches;
    upkeep: guards snapshots compaction a_compacted_pool_stays_guarded psync_after_the_main_thread_ends;
}

/// There, threads are processes, and the page map does not tell which pages were written.
#[test]
fn pools_work_inside_the_isolated_engine() {
    let calls = ["stores", "bad_input", "keys", "transactions", "threads", "cold_pages"]
        .map(|case| ("calls", case));
    for mode in ["named", "heap"] {
        for (file, case) in calls.into_iter().chain([
            ("applications", "locks"),
            ("applications", "strict"),
            ("sharing", "holds"),
            ("sharing", "following"),
            ("upkeep", "snapshots"),
            ("upkeep", "compaction"),
        ]) {
            let scratch = Scratch::new();
            scratch
                .nvthreads(["run", "--persist", mode, "--"])
                .arg(program(file))
                .arg(case)
                .env("NVTHREADS", scratch.binary())
                .finish()
                .success();
        }
    }
}

#[test]
fn second_users_get_what_the_mode_allows() {
    if !rustix::process::geteuid().is_root() {
        return harness::skip("only root can act as other users");
    }
    case(&Scratch::new(), "sharing", "users").finish().success();
    case(&Scratch::new(), "sharing", "squatters").finish().success();
}

#[test]
fn one_process_uses_16500_pools_with_1024_descriptors() {
    if !crate::harness::is_thorough() {
        return;
    }
    let shm = rustix::fs::statvfs("/dev/shm").is_ok_and(|it| it.f_bavail * it.f_bsize > 2 << 30);
    let (scratch, home) =
        (Scratch::new(), if shm { tempfile::tempdir_in("/dev/shm") } else { tempfile::tempdir() });
    let running =
        case(&scratch, "scale", "many").env("PMO_HOME", home.as_ref().unwrap().path()).start();
    running.within(Duration::from_secs(900)).finish().success();
}

#[test]
fn long_churn_leaves_the_files_within_twice_the_live_data() {
    let scratch = Scratch::new();
    let live: u64 =
        case(&scratch, "scale", "churn").finish().success().text().trim().parse().unwrap();
    let info = json(&scratch, &["info", "pool"]);
    assert_eq!(info["live_bytes"], live);
    assert!(info["disk_bytes"].as_u64().unwrap() <= 2 * live, "{info}");
}

#[test]
fn transfers_between_two_pools_survive_kills() {
    let (scratch, mut acknowledged) = (Scratch::new(), 0);
    for round in 0..100 {
        let running = case(&scratch, "scale", "bank").start();
        if round % 2 == 1 {
            running.wait_for("\n");
        }
        // The early kills land in creating the pools, and many later ones in recovering them.
        std::thread::sleep(Duration::from_micros(fastrand::u64(..1000 + 400 * round)));
        assert!(!running.has_ended(), "{}", running.finish().success().text());
        let counts: Vec<u64> =
            running.kill().text().lines().map(|line| line.parse().unwrap()).collect();
        assert!(counts.first().is_none_or(|&found| found >= acknowledged));
        acknowledged = *counts.last().unwrap_or(&acknowledged);
    }
    assert!(acknowledged > 0);
    let till = json(&scratch, &["check", "till"]);
    assert_eq!(till[0]["objects"], 2, "an object leaked");
}

/// Linux 6.1 has no `PAGEMAP_SCAN`, and /pmem is a DAX file system.
#[test]
#[ignore = "boots an emulated machine six times"]
fn pools_survive_power_cuts_on_a_disk_and_in_persistent_memory() {
    const SCRIPT: &str = r#"cd "$1" && "$NV" doctor && export PMO_HOME=$PWD/scratch$2 &&
        "$CALLS" cold_pages && rm -r "$PMO_HOME" && "$CALLS" stores && PMO_HOME=$PWD/pools "$SCALE" bank"#;
    for (medium, kernel, back_end) in [("disk", "6.1", "fdatasync"), ("pmem", "6.12", "MAP_SYNC")] {
        let (scratch, mut acknowledged) = (Scratch::new(), 0);
        for boot in 0..3 {
            let cut = (acknowledged + 40).to_string();
            let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest-run"));
            guest.args(["--user", "--timeout", "900", "--kernel", kernel, "--cut-on", &cut]);
            guest
                .arg(format!("--{medium}"))
                .arg(scratch.path("image"))
                .env_remove("LD_LIBRARY_PATH");
            for (name, path) in
                [("NV", scratch.binary()), ("CALLS", program("calls")), ("SCALE", program("scale"))]
            {
                guest
                    .arg("--file")
                    .arg(&path)
                    .arg("--env")
                    .arg(format!("{name}={}", path.display()));
            }
            guest.args([
                "--",
                "busybox",
                "sh",
                "-c",
                SCRIPT,
                "sh",
                &format!("/{medium}"),
                &boot.to_string(),
            ]);
            let text = guest.start().within(Duration::from_secs(1000)).finish().exits(123).text();
            let counts: Vec<u64> = text.lines().filter_map(|line| line.parse().ok()).collect();
            assert!(text.contains(back_end) && counts[0] >= acknowledged, "{text}");
            acknowledged = counts[counts.len() - 1];
        }
    }
}

#[test]
fn a_full_disk_is_an_error_and_loses_nothing() {
    let scratch = Scratch::new();
    let mount = "mkdir -p pools && mount -t tmpfs -o size=16m tmpfs pools";
    let private = |script: &str, file| {
        let mut command = scratch.command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(program(file));
        command
    };
    if !private(mount, "scale").output().is_ok_and(|done| done.status.success()) {
        return harness::skip("no private tmpfs can be mounted here");
    }
    for (file, case) in [("scale", "full_disk"), ("spaces", "space_on_a_full_disk")] {
        private(&format!("{mount} && exec \"$0\" {case}"), file).finish().success();
    }
}

#[test]
fn the_command_manages_pools() {
    let scratch = Scratch::unprivileged();
    let pool = |arguments: &[&str]| scratch.nvthreads(["pool"]).args(arguments).finish();
    assert_eq!(json(&scratch, &["list"]), Value::Array(vec![]));
    scratch.write("raw", [0xab; 32]);
    scratch.write("typed", format!("\u{feff}{}\r\n", "aB".repeat(32)));
    scratch.write("wrong", [1; 32]);
    scratch.write("short", "hunter2");
    pool(&["create", "名簿 1", "--size", "3M", "--limit", "1GiB", "--mode", "0640"]).success();
    pool(&["create", "secret", "--key-file", "raw"]).success();
    pool(&["create", "secret"]).exits(1).says("exists");
    pool(&["create", "other", "--key-file", "short"]).exits(1).says("32 bytes");

    let info = json(&scratch, &["info", "名簿 1"]);
    assert_eq!([&info["size"], &info["limit"], &info["objects"]], [3 << 20, 1 << 30, 0]);
    assert_eq!([&info["mode"], &info["state"]], ["640", "clean"]);
    pool(&["chmod", "444", "名簿 1"]).success();
    let list = json(&scratch, &["list"]);
    assert_eq!([&list[0]["name"], &list[1]["name"], &list[1]["mode"]], ["secret", "名簿 1", "444"]);
    assert!(pool(&["list"]).success().text().contains("名簿 1"));

    pool(&["check", "--key-file", "typed"]).success();
    pool(&["check", "secret"]).exits(1).says("no key was given");
    pool(&["check", "secret", "--key-file", "wrong"]).exits(1).says("key is wrong");
    pool(&["adopt", "secret"]).exits(1).says("already has its own id");
    std::fs::write(scratch.path("pools/secret/image"), "cut short").unwrap();
    pool(&["check", "--key-file", "raw"]).exits(1).says("secret/image: damaged");
    pool(&["rm", "absent", "secret", "名簿 1"]).exits(1).says("no pool is named \"absent\"");
    assert_eq!(json(&scratch, &["list"]), Value::Array(vec![]));
}

#[test]
fn the_c_example_keeps_keys_and_values() {
    let (scratch, kv) = (Scratch::new(), compile_linked("examples/kv.c", &[]));
    let run = |arguments: &[&str]| scratch.command(&kv).args(arguments).finish();
    for (key, value) in [("b", "1"), ("ключ", "two words"), ("a", "3"), ("b", "")] {
        run(&["put", key, value]).success();
    }
    run(&["del", "a"]).success();
    run(&["get", "a"]).exits(1);
    assert_eq!(run(&["get", "ключ"]).success().text(), "two words\n");
    assert_eq!(run(&["list"]).success().text().lines().count(), 2);
    assert_eq!(json(&scratch, &["info", "kv-c"])["objects"], 3);
}
