//! Real programs, killed at random, leave exactly the files of an undisturbed run.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::harness::{self, Watched, have, wait_until};
use crate::job::{Job, MACHINES, Machine};

pub const INTO_OUT: &str = r#"exec "$@" > out"#;

/// Repeats the job until it has been resumed `resumes` times, and compares each result.
pub fn survives(resumes: usize, make: impl Fn() -> Job) {
    let (tries, resumes) = (10 * resumes, pmo::storage::effort::share_of(resumes));
    let undisturbed = make();
    undisturbed.plain().finish().success();
    let (expected, mut resumed) = (undisturbed.files(), 0);
    for _ in 0..tries {
        let mut job = make();
        loop {
            job = job.every(if resumed < resumes { "20ms" } else { "1h" });
            let running = job.command().start();
            // Some kills strike while it starts, rolls back or restores.
            if resumed >= resumes {
                wait_until("it ends", || running.has_ended());
            } else if fastrand::u8(..4) > 0 {
                job.await_commits(&running, 1);
            }
            sleep(Duration::from_micros(fastrand::u64(..40_000)));
            let ended = running.kill();
            resumed += usize::from(ended.stderr.contains("resuming from"));
            let has_finished = job.has_finished();
            if has_finished || ended.status.signal() != Some(libc::SIGKILL) {
                assert!(has_finished || ended.status.success(), "{ended}");
                break;
            }
        }
        assert_eq!(job.files(), expected);
        if resumed >= resumes {
            return;
        }
    }
    panic!("only {resumed} of {resumes} resumes took place");
}

pub fn with_input(megabytes: usize, words: &[&str]) -> Job {
    let job = Job::new(words);
    job.scratch.write("in", fs::read(harness::corpus::text(megabytes)).unwrap());
    job
}

#[test]
fn xz() {
    if have("xz") {
        survives(20, || with_input(8, &["xz", "-T2", "-2", "--block-size=1MiB", "in"]));
    }
}

#[test]
#[ignore = "slow"]
fn pigz() {
    if have("pigz") {
        survives(20, || with_input(16, &["pigz", "-p2", "-9", "-n", "in"]));
    }
}

#[test]
fn zstd_from_a_pipe_into_a_file() {
    if have("zstd") {
        let shell = r#"exec "$@" < <(cat in) > out"#;
        survives(20, || with_input(16, &["zstd", "-q", "-T2", "-9", "-B1M"]).in_shell(shell));
    }
}

#[test]
#[ignore = "slow"]
fn pbzip2() {
    if have("pbzip2") {
        survives(20, || with_input(16, &["pbzip2", "-p2", "in"]));
    }
}

#[test]
fn sort_with_temporary_files() {
    let words = ["sort", "--parallel=2", "-S", "1M", "--batch-size=3", "-T", ".", "-o", "in", "in"];
    survives(20, || with_input(16, &words));
}

#[test]
#[ignore = "slow"]
fn threaded_python() {
    if have("python3") {
        survives(20, || {
            let job = Job::new(&["python3", "digests.py", "1000"]);
            job.scratch.write("digests.py", include_str!("programs/digests.py"));
            job
        });
    }
}

#[test]
#[ignore = "slow"]
fn openmp() {
    let shell = r#"OMP_WAIT_POLICY=passive exec "$@" > out"#;
    survives(20, || Job::of_c("grid", &["-fopenmp"], &["5000"]).in_shell(shell));
}

#[test]
#[ignore = "slow"]
fn rust() {
    let built = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/resume/programs/primes.rs");
    Command::new("rustc")
        .args(["--edition=2024", "-O", source, "--out-dir"])
        .arg(built.path())
        .finish()
        .success();
    survives(20, || {
        let job = Job::new(&["./primes", "200"]).in_shell(INTO_OUT);
        job.scratch.adopt(&built.path().join("primes"));
        job
    });
}

#[test]
#[ignore = "slow"]
fn a_static_binary() {
    survives(20, || Job::of_c("workers", &["-static", "-lm"], &["100"]).in_shell(INTO_OUT));
}

#[test]
#[ignore = "slow"]
fn a_hundred_times() {
    survives(100, || Job::of_c("workers", &["-lm"], &["400"]).in_shell(r#"exec "$@" >> out"#));
}

#[test]
#[ignore = "slow"]
fn in_a_container() {
    survives(20, || {
        Job::of_c("workers", &["-lm"], &["100"]).in_shell(INTO_OUT).on(Machine::Container)
    });
}

#[test]
fn any_file_operation() {
    for machine in MACHINES {
        let seed = fastrand::u32(..).to_string();
        println!("seed {seed}");
        survives(30, || Job::of_c("shuffle", &[], &[&seed, "3000"]).in_shell(INTO_OUT).on(machine));
    }
}

#[test]
#[ignore = "slow"]
fn any_memory_operation() {
    for machine in MACHINES {
        survives(20, || Job::of_c("memory", &[], &["15000"]).in_shell(INTO_OUT).on(machine));
    }
}

#[test]
fn a_database_that_is_updated_in_place() {
    let script = |mode: &str| {
        let rows =
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)";
        let update =
            |round| format!("UPDATE t SET b = b + a, c = c || 'x' WHERE a % 7 = {round} % 7;\n");
        let updates: String = (0..50).map(update).collect();
        format!(
            "PRAGMA journal_mode = {mode}; CREATE TABLE t(a, b, c); {rows} INSERT INTO t SELECT i, 0, '' FROM n;\n{updates}SELECT sum(b) FROM t;\n"
        )
    };
    for mode in ["DELETE", "WAL"].into_iter().filter(|_| have("sqlite3")) {
        survives(15, || {
            let job = Job::new(&["sqlite3", "db"]).in_shell(r#"exec "$@" < script > out"#);
            job.scratch.write("script", script(mode));
            job
        });
    }
}

#[test]
fn a_script_across_exec() {
    let steps = "for i in $(seq 30); do echo $i | cat >> log; mv log old; cp old log; done";
    let script = format!("{steps}; exec bash -c '{steps}'");
    survives(15, || Job::new(&["bash", "-c", &script]));
}

#[test]
fn memcached_keeps_its_keys() {
    if !have("memcached") {
        return;
    }
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let job = Job::new(&["memcached", "-l", "127.0.0.1", "-U", "0", "-p", &port.to_string()])
        .every("50ms");
    let ask = |request: String| {
        wait_until("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let (mut server, mut reply) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        server.write_all((request + "quit\r\n").as_bytes()).unwrap();
        server.read_to_string(&mut reply).unwrap();
        reply
    };
    for round in 0..4 {
        let running = job.command().start();
        for key in (0..round * 500).step_by(37) {
            assert_eq!(
                ask(format!("get k{key}\r\n")),
                format!("VALUE k{key} 0 6\r\n{key:06}\r\nEND\r\n")
            );
        }
        let keys = round * 500..(round + 1) * 500;
        ask(keys.map(|key| format!("set k{key} 0 0 6\r\n{key:06}\r\n")).collect());
        let _idle = TcpStream::connect(("127.0.0.1", port)).unwrap();
        job.await_commits(&running, 2);
        running.kill();
    }
}
