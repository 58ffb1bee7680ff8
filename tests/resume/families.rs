//! What the processes of a job share or know of each other comes back, with and without namespaces.

use rustix::process::{Signal, kill_process_group};

use crate::harness::{Watched, wait_until};
use crate::job::{Job, MACHINES};

fn family(case: &str) -> Job {
    Job::of_c("family", &[], &[case]).in_shell(r#"exec "$@" > out"#)
}

macro_rules! come_back {
    ($($case:ident)*) => {$(
        #[test]
        fn $case() {
            for machine in MACHINES {
                let job = family(stringify!($case)).on(machine);
                job.crash();
                job.resume();
                assert_eq!(job.text("out"), concat!(stringify!($case), "\n"));
            }
        }
    )*};
}

come_back! {
    sessions_groups_and_orphans
    zombies_and_stopped_children
    the_first_process_has_ended
    signals_between_them
    offsets_and_locks
    named_pipes
    unix_sockets
    tcp
    terminals
    shared_memory
    semaphores_and_queues
    pidfds_events_and_watches
    forked_pages
    processor_time
}

#[test]
fn a_connection_that_a_resume_made_loses_no_bytes_to_the_next() {
    let job = family("tcp_left_behind");
    job.crash();
    let job = job.every("20ms");
    let running = job.command().start();
    running.wait_for_error("the sender has ended");
    running.kill();
    job.scratch.write("last", "");
    job.resume();
    assert_eq!(job.text("out"), "tcp_left_behind\n");
}

#[test]
fn shared_pages_are_stored_once_and_inspect_shows_the_tree() {
    let job = family("forked_pages");
    job.crash();
    let shown = job.scratch.inspect("store");
    assert!(shown["commit_bytes"].as_u64().unwrap() < 40 << 20, "{shown}");
    let processes = shown["processes"].as_array().unwrap();
    assert_eq!(processes.len(), 5);
    for worker in &processes[1..] {
        assert_eq!((&worker["parent"], &worker["name"]), (&processes[0]["id"], &"family".into()));
        assert!(worker["memory_bytes"].as_u64() > Some(30 << 20), "{worker}");
        assert!(worker["stored_bytes"].as_u64() < Some(1 << 20), "{worker}");
    }
    let text = job.scratch.nvthreads(["inspect", "store"]).finish().success().text();
    assert_eq!(text.matches(" family ").count(), 5, "{text}");
}

const PIPELINE: &str =
    "{ echo started >&2; until [ -e again ]; do sleep 0.01; done; echo whole; } | cat > piped";

#[test]
fn a_signal_to_the_group_commits_before_any_member_sees_it() {
    for signal in [Signal::INT, Signal::TERM, Signal::USR2] {
        let job = Job::new(&["bash", "-c", PIPELINE]);
        let running = job.command().start();
        running.wait_for_error("started");
        kill_process_group(running.pid(), signal).unwrap();
        assert!(!running.finish().status.success());
        job.scratch.write("again", "");
        job.resume();
        assert_eq!(job.text("piped"), "whole\n");
    }
}

#[test]
fn killing_run_leaves_no_member_alive() {
    for machine in MACHINES {
        let script = format!("setsid sleep 1000 & {PIPELINE}");
        let job = Job::new(&["bash", "-c", &script]).every("20ms").on(machine);
        for _ in 0..2 {
            let running = job.command().start();
            job.await_commits(&running, 2);
            let here = |process: &procfs::process::Process| {
                process.cwd().is_ok_and(|cwd| cwd == job.scratch.dir())
            };
            let members =
                || procfs::process::all_processes().unwrap().flatten().filter(here).count();
            assert!(members() >= 4);
            running.signal(Signal::KILL);
            wait_until("all are gone", || members() == 0);
        }
    }
}

/// The workers are killed at any moment, also while a commit has them stopped.
#[test]
fn a_member_that_dies_during_a_commit_leaves_a_whole_tree() {
    let script =
        "until [ -e again ]; do sleep 1000 & echo $! > worker; wait; done 2> /dev/null; echo whole";
    let job = Job::new(&["bash", "-c", script]).every("1ms");
    let running = job.command().start();
    let worker = || {
        let mut all = running
            .processes()
            .into_iter()
            .flat_map(|id| procfs::process::Process::new(id.as_raw_pid()));
        all.find(|process| {
            process.stat().is_ok_and(|stat| stat.comm == "sleep" && stat.state != 'Z')
        })
    };
    job.await_commits(&running, 1);
    for _ in 0..100 {
        std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(..3000)));
        if let Some(id) = worker().and_then(|worker| rustix::process::Pid::from_raw(worker.pid)) {
            let _ = rustix::process::kill_process(id, Signal::KILL);
        }
    }
    job.await_commits(&running, 2);
    assert_eq!(running.kill().stderr, "");
    job.scratch.nvthreads(["check", "store"]).finish().success();
    let resumed = job.command().start();
    resumed.wait_for_error("resuming from");
    job.await_commits(&resumed, 2);
    assert!(!resumed.has_ended(), "the shell still waits for its worker");
}

#[test]
fn a_run_inside_a_run_is_part_of_it() {
    let mut job = Job::new(&[]).every("20ms");
    let inner = format!("{} run --once --", job.scratch.binary().display());
    let script = format!(
        "{inner} echo once >> steps; {inner} bash -c '{PIPELINE}'; {inner} sh -c 'exit 4'; echo $? >> steps"
    );
    job.words = vec!["bash".into(), "-c".into(), script];
    let running = job.command().start();
    running.wait_for_error("started");
    job.await_commits(&running, 2);
    running.kill();
    job.scratch.write("again", "");
    job.resume();
    assert_eq!((job.text("steps"), job.text("piped")), ("once\n4\n".into(), "whole\n".into()));
}

#[test]
fn time_reports_what_a_resumed_job_has_used() {
    let script = "echo started >&2; until [ -e again ]; do sleep 0.01; done
        until read -ra stat < /proc/self/stat; ((stat[13] + stat[14] >= 30)); do :; done";
    let job = Job::new(&["bash", "-c", script]).every("20ms");
    let running = job.command().start();
    job.await_commits(&running, 1);
    running.kill();
    job.scratch.write("again", "");
    let job = job.every("1h").in_shell(r#"TIMEFORMAT="%U %S"; { time "$@" 2>&3; } 3>&2 2> used"#);
    job.resume();
    let used: f64 =
        job.text("used").split_whitespace().map(|time| time.parse::<f64>().unwrap()).sum();
    assert!(used >= 0.3, "{used}");
}
