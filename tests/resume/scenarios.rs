//! What the kernel holds for a process comes back, also on a machine that has been restarted.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::harness::corpus::lines;
use crate::harness::{Watched, skip, wait_until};
use crate::job::{Job, MACHINES, Machine};

#[test]
fn signals_timers_pipes_sockets_and_locks_come_back() {
    for (first, second) in [(0, 0), (1, 1), (0, 1)] {
        let job = Job::of_c("kernel", &[], &[]).on(MACHINES[first]);
        job.crash();
        assert_eq!(job.on(MACHINES[second]).resume().text(), "all is there\n");
    }
}

#[test]
fn commits_do_not_disturb_waits() {
    let job = Job::of_c("waits", &[], &[]).every("30ms");
    let running = job.command().start();
    job.await_commits(&running, 4);
    job.scratch.write("again", "");
    assert_eq!(running.finish().success().text(), "all waits ended\n");
}

/// The first run is on a machine that has been up for ten days longer.
#[test]
fn timed_waits_end_after_a_reboot() {
    const OLD_MACHINE: &str = r#"exec unshare -cT --monotonic 864000 --boottime 864000 "$@""#;
    let clock = Job::new(&["cat", "/proc/uptime"]).in_shell(OLD_MACHINE).plain().finish().text();
    if clock.split('.').next().unwrap().parse().unwrap_or(0) < 864000 {
        return skip("this machine cannot start a program in a time namespace");
    }
    std::thread::scope(|scope| {
        for machine in MACHINES {
            scope.spawn(move || {
                let mut job = Job::of_c("waits", &[], &[]).every("30ms").on(machine);
                for shell in [OLD_MACHINE, r#"exec "$@""#] {
                    job.shell = shell;
                    let running = job.command().start();
                    job.await_commits(&running, 3);
                    running.kill();
                }
                job.scratch.write("again", "");
                assert_eq!(job.resume().text(), "all waits ended\n");
            });
        }
    });
}

#[test]
fn an_unlinked_temporary_file_comes_back_whole() {
    let script = "exec 3<>scratch 4<scratch; rm scratch; for i in {1..50000}; do echo $i; done >&3
        trap : HUP; echo at the commit point >&2; until [ -e go ]; do :; done
        echo more >&3; [ -e again ] || { echo at the crash point >&2; while :; do :; done; }
        cat <&4";
    let job = Job::new(&["bash", "-c", script]);
    job.crash();
    assert_eq!(job.resume().text(), lines(50000) + "more\n");
}

/// As on another machine, each file has a new inode and new times.
#[test]
fn a_copy_of_the_store_and_the_files_resumes() {
    let job = Job::of_c("copier", &[], &["header"]).in_shell(r#"exec "$@" < in >> out"#);
    job.scratch.write("header", "0\n");
    job.scratch.write("in", lines(3000));
    job.crash();
    let script =
        "for f in store copier header in out; do cp -r $f copy; rm -r $f; mv copy $f; done";
    job.scratch.command("bash").args(["-ec", script]).finish().success();
    job.resume();
    assert_eq!(job.text("out"), format!("0\n{}", lines(3000)));
}

#[test]
fn a_program_that_dropped_root_does_not_get_it_back() {
    if !rustix::process::geteuid().is_root() {
        return skip("it needs root");
    }
    let scratch = crate::harness::Scratch::new();
    fs::set_permissions(scratch.dir(), std::os::unix::fs::PermissionsExt::from_mode(0o777))
        .unwrap();
    let script = "echo started >&2; until [ -e again ]; do :; done
        echo > made; id -G; grep CapPrm /proc/$$/status";
    let words = ["setpriv", "--reuid=65534", "--regid=65534", "--groups=7", "bash", "-c", script];
    let job = Job { scratch, ..Job::new(&words).every("20ms") };
    let running = job.command().start();
    running.wait_for_error("started");
    job.await_commits(&running, 2);
    running.kill();
    job.scratch.write("again", "");
    assert_eq!(job.resume().text(), "65534 7\nCapPrm:\t0000000000000000\n");
    assert_eq!(job.scratch.path("made").metadata().unwrap().uid(), 65534);
}

#[test]
fn commits_wait_for_what_cannot_be_saved() {
    let causes = [
        ("netlink", "a raw socket or one of address family 16"),
        ("device", "the device /dev/p"),
        ("io_uring", "an io_uring"),
        ("secret", "an encrypted pool"),
    ];
    for (thing, cause) in causes {
        let job = Job::of_c("holder", &[], &[thing]).every("20ms");
        let running = job.command().start();
        wait_until("it says why", || running.errors().contains(cause) || running.has_ended());
        if running.has_ended() {
            running.finish().exits(77);
            skip("this machine has no io_uring");
            continue;
        }
        running.wait_for_error(&format!("commits wait: the program holds {cause}"));
        running.wait_for_error(" (holder). They go on when");
        let before = job.commits();
        std::thread::sleep(std::time::Duration::from_millis(150));
        assert!(job.commits() <= before + 1, "one may have been under way");
        job.scratch.write("release", "");
        job.await_commits(&running, 2);
        running.kill();
        job.scratch.write("again", "");
        assert_eq!(job.resume().text(), "done\n");
    }
}

#[test]
fn a_full_disk_keeps_the_last_commit() {
    let script = r#"mkdir small && mount -t tmpfs -o size=8m small small || exit 77
        chmod 700 small; ln -s small store
        await() { until grep -qs "$1" log; do kill -0 $! || { cat log >&2; exit 1; }; sleep 0.01; done; }
        "$@" > log 2>&1 & await small
        until [ "$("$1" inspect store | awk '/^commits/ {print $2}')" -gt 3 ]; do sleep 0.01; done
        touch grow; await large; await 'No space left'
        kill -9 $!; wait; cat log >&2; rm grow; touch again
        "$1" check store >&2 && "$@""#;
    let program = "echo small; until [ -e grow -o -e again ]; do :; done
        [ -e grow ] && { printf -v big %20000000s; echo large; }
        until [ -e again ]; do :; done; echo done";
    let mut job = Job::new(&["bash", "-c", program]).every("20ms");
    job.scratch.write("script", script);
    job.shell = r#"unshare -rm true || exit 77; exec unshare -rm bash script "$@""#;
    let ended = job.command().finish();
    if ended.status.code() == Some(77) {
        return skip("this machine cannot mount a small disk");
    }
    let ended =
        ended.success().says("the program runs on and the last commit stays").says("resuming");
    assert!(ended.text().ends_with("done\n"));
}

#[test]
fn only_its_owner_can_read_the_store() {
    let job = Job::of_c("kernel", &[], &[]).in_shell(r#"umask 0; exec "$@""#);
    job.crash();
    let open = Command::new("find").arg(job.scratch.path("store")).args(["-perm", "/077"]).finish();
    assert_eq!(open.success().text(), "");
}

#[test]
fn doctor_names_the_fallbacks() {
    let job = Job::new(&[]).on(Machine::Container);
    let report =
        job.scratch.command("./container").arg(job.scratch.binary()).arg("doctor").finish();
    assert!(
        report.text().contains("page checksums") && report.text().contains("translation"),
        "{report}"
    );
}

#[test]
fn commits_do_not_shorten_reads() {
    let is_committed = |count: u32| {
        let job = Job::new(&["dd", "if=/dev/urandom", "bs=8M", &format!("count={count}")]);
        let job = job.every("5ms").in_shell(r#"exec "$@" > /dev/null"#);
        job.command().finish().success().says(&format!("{count}+0 records in"));
        job.commits() > 0
    };
    assert!([20, 200, 2000].into_iter().any(is_committed));
}

#[test]
fn many_open_files_and_a_repeating_timer() {
    let job = Job::of_c("many", &[], &[]);
    job.crash();
    job.resume();
}
