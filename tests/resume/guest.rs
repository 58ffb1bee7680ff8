//! Real power cuts, other kernels and other processors, in an emulated machine.
//! They take minutes: `cargo test --test resume -- --ignored`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::harness::{Finished, Scratch, Watched};
use crate::job::compile;

const POWER_CUT: i32 = 123;

/// Runs each job with nvthreads, in a directory of its own on the disk, until each has made two
/// further commits. With a first argument, it has the power cut that long afterwards. Without, it
/// tells them to end, and compares their files with those of undisturbed runs of as many steps.
const SCRIPT: &str = r#"
    commits() { $NV inspect /disk/$1/store 2>/dev/null | awk '/^commits/ {n = $2} END {print n + 0}'; }
    [ -e /disk/script ] || echo '$WORKERS $1 | busybox tee copy | busybox cat' > /disk/script
    shuffle="$SHUFFLE 7" churn=$CHURN pipeline="busybox sh /disk/script"
    for job in shuffle pipeline churn; do
        mkdir -p /disk/$job; sync; cd /disk/$job; eval "before_$job=$(commits $job) words=\$$job"
        $NV run --store store --sync 200ms --once -- $words 0 > out & pids="$pids $!"
    done
    has_committed() { eval "[ $(commits $1) -gt \$((before_$1 + 1)) ]"; }
    until has_committed shuffle && has_committed pipeline && has_committed churn; do
        for pid in $pids; do kill -0 $pid 2>/dev/null || { wait $pid; exit; }; done
        sleep 0.2
    done
    if [ -n "$1" ]; then sleep $1; echo cut; sleep 100; fi
    touch /disk/enough
    for pid in $pids; do wait $pid || exit; done
    list() { find . -name store -prune -o -type f -exec md5sum {} + | sort; }
    for job in shuffle pipeline churn; do
        mkdir /disk/plain-$job; cd /disk/plain-$job
        eval "\$$job $(wc -l < /disk/$job/out)" > out; expected=$(list)
        cd /disk/$job; [ "$(list)" = "$expected" ] && echo "$job is right"
    done"#;

fn boot(scratch: &Scratch, options: &[&str], cut_after: &str) -> Finished {
    let mut guest = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guest-run"));
    guest
        .args(["--user", "--cut-on", "cut", "--timeout", "900", "--disk"])
        .arg(scratch.path("disk"));
    let programs = [
        ("NV", scratch.binary()),
        ("SHUFFLE", compile("shuffle", &[])),
        ("CHURN", compile("churn", &[])),
        ("WORKERS", compile("workers", &["-lm"])),
    ];
    for (name, path) in programs {
        guest.arg("--file").arg(&path).arg("--env").arg(format!("{name}={}", path.display()));
    }
    guest.args(options).args(["--", "busybox", "sh", "-c", SCRIPT, "sh", cut_after]);
    guest.start().within(Duration::from_secs(1000)).finish()
}

#[test]
#[ignore = "boots an emulated machine six times"]
fn jobs_survive_power_cuts_and_a_change_of_kernel() {
    let scratch = Scratch::new();
    let resumes = |ended: Finished| ended.text().matches("resuming from").count();
    for (turn, kernel) in ["6.1", "6.1", "6.12", "6.12", "6.1"].into_iter().enumerate() {
        let delay = format!("0.{:02}", fastrand::u8(..100));
        let ended = boot(&scratch, &["--kernel", kernel], &delay).exits(POWER_CUT);
        assert_eq!(resumes(ended), if turn == 0 { 0 } else { 3 });
    }
    let ended = boot(&scratch, &["--kernel", "6.12"], "").success();
    assert!(
        ended.text().ends_with("shuffle is right\npipeline is right\nchurn is right\n"),
        "{ended}"
    );
    assert_eq!(resumes(ended), 3);
}

#[test]
#[ignore = "boots an emulated machine three times"]
fn a_processor_needs_the_features_and_not_the_model() {
    let scratch = Scratch::new();
    boot(&scratch, &["--cpu", "SandyBridge"], "0").exits(POWER_CUT);
    let refused = boot(&scratch, &["--cpu", "Nehalem"], "").exits(125);
    assert!(
        refused.text().contains("this processor lacks") && refused.text().contains("avx"),
        "{refused}"
    );
    let resumed = boot(&scratch, &["--cpu", "EPYC"], "0").exits(POWER_CUT);
    assert_eq!(resumed.text().matches("resuming from").count(), 3, "{resumed}");
}
