//! Corners of the kernel, of file systems and of the surroundings in which a job is started.

use std::process::Command;

use crate::harness::{Scratch, Watched, have, skip};
use crate::job::{Job, MACHINES, compile};

fn corner(case: &str) -> Job {
    Job::of_c("corners", &[], &[case])
}

#[test]
fn priorities_locked_memory_guard_pages_and_permissions_come_back() {
    let job = corner("settings");
    job.crash();
    job.resume();
}

#[test]
fn pages_that_move_between_two_commits() {
    let job = corner("pages_that_move");
    job.crash();
    job.resume();
}

#[test]
fn commits_do_not_cut_messages_short() {
    let job = corner("long_messages");
    job.crash();
    job.resume();
}

#[test]
fn only_the_tracing_thread_writes_to_protected_memory() {
    let job =
        corner("protected_memory").in_shell(r#"STRICT=memory LD_PRELOAD=$PWD/strict exec "$@""#);
    job.scratch.adopt(&compile("strict", &["-shared", "-fPIC"]));
    job.crash();
    job.resume();
}

#[test]
fn too_old_a_kernel_is_named_before_the_program_runs() {
    let job =
        Job::new(&["touch", "ran"]).in_shell(r#"STRICT=age LD_PRELOAD=$PWD/strict exec "$@""#);
    job.scratch.adopt(&compile("strict", &["-shared", "-fPIC"]));
    job.command().finish().exits(125).says("too old").says("Linux 5.13");
    assert!(!job.has("ran"));
}

fn crashes_and_resumes(job: &Job) {
    let running = job.command().start();
    running.wait_for_error("started");
    job.await_commits(&running, 2);
    assert_eq!(running.kill().stderr, "started\n");
    job.scratch.write("again", "");
    job.resume();
}

const WAITS: [&str; 3] =
    ["bash", "-c", "echo started >&2; until [ -e again ]; do sleep 0.01; done"];

#[test]
fn a_low_limit_on_descriptors() {
    for machine in MACHINES {
        let job = Job::new(&["bash", "script"])
            .every("20ms")
            .in_shell(r#"ulimit -n 64; exec "$@""#)
            .on(machine);
        // The shell keeps its script open as the last descriptor that there can be.
        job.scratch.write("script", WAITS[2]);
        crashes_and_resumes(&job);
    }
}

#[test]
fn descriptors_that_were_leaked_to_it_do_not_hold_commits_back() {
    let editor = r#"exec python3 -c 'if 1:
        import ctypes, os, select, sys
        poll, pipe = select.epoll(), os.pipe()
        poll.register(pipe[0])
        for fd in poll.fileno(), os.open("/dev/ptmx", os.O_RDWR), ctypes.CDLL(None).inotify_init():
            os.dup2(fd, 20 + fd)
        os.execv(sys.argv[1], sys.argv[1:])' "$@""#;
    for machine in MACHINES.into_iter().filter(|_| have("python3")) {
        crashes_and_resumes(&Job::new(&WAITS).every("20ms").in_shell(editor).on(machine));
    }
}

/// A job with fresh file systems at `a` and `b`, which are unmounted when it is dropped.
struct Mounted(Job, &'static str);

impl Mounted {
    fn new(kind: &'static str, case: &str) -> Option<Self> {
        let mounted = Self(Job { scratch: Scratch::new(), ..Job::new(&["./corners", case]) }, kind);
        mounted.0.scratch.adopt(&compile("corners", &[]));
        if mounted.mount("a") && mounted.mount("b") {
            return Some(mounted);
        }
        skip(&format!("it needs the right to mount {kind}, and the tool that makes one"));
        None
    }

    fn mount(&self, place: &str) -> bool {
        self.shell(&match self.1 {
            "tmpfs" => format!("mkdir -p {place}; mount -t tmpfs none {place}"),
            kind => format!("mkdir -p {place}; rm -f disk; truncate -s 300M disk; mkfs.{kind} -q disk; mount disk {place}; rm disk"),
        })
    }

    fn shell(&self, script: &str) -> bool {
        let mut command = self.0.scratch.command("bash");
        command
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .args(["-ec", script])
            .finish()
            .status
            .success()
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("-lq")
            .args(["a", "b"].map(|place| self.0.scratch.path(place)))
            .output();
    }
}

#[test]
fn files_are_told_apart_by_their_devices_too() {
    for (kind, case) in [
        ("tmpfs", "equal_inode_numbers"),
        ("btrfs", "equal_inode_numbers"),
        ("btrfs", "mapped_and_then_named"),
    ] {
        let Some(Mounted(job, _)) = &Mounted::new(kind, case) else { continue };
        job.crash();
        job.resume();
    }
}

/// The program itself checks that it gets each name once.
#[test]
#[ignore = "slow"]
fn a_listing_goes_on_rightly_or_is_refused_after_a_rollback_or_a_copy() {
    let fill =
        |order| format!("mkdir a/queue; cd a/queue; seq -f %060g 1500 | {order} | xargs touch");
    for kind in ["tmpfs", "xfs", "btrfs"] {
        for (case, is_copied) in [("listed", false), ("listed", true), ("consumed", false)] {
            let Some(mounted) = Mounted::new(kind, case) else { break };
            assert!(mounted.shell(&fill("shuf")));
            mounted.0.crash();
            if is_copied {
                assert!(
                    mounted.shell("umount -l a")
                        && mounted.mount("a")
                        && mounted.shell(&fill("cat"))
                );
            }
            let ended = mounted.0.command().finish();
            if ended.status.success() || (case, is_copied) == ("listed", false) {
                ended.says("resuming from").success();
            } else {
                ended.exits(125).says("was reading the directory").says("/a/queue");
            }
        }
    }
}
