//! A job continues from a mirror in a directory.

use rustix::process::Signal;

use crate::harness::corpus::lines;
use crate::harness::{Watched, wait_until};
use crate::site::Site;

const RUN: &str = "mkdir -p w; cd w; exec nvthreads run --sync 1h --mirror ~/m -- bash ~/count";
/// Prints all that `churn.sh` leaves in the working directory.
pub const LOOK: &str =
    "find files -printf '%p %y %m %n %l\\n' | sort; find files -type f | sort | xargs cksum";

/// A site with `churn.sh`, and what `LOOK` and the job print after that many `rounds`.
pub fn churning(rounds: u32) -> (Site, String) {
    let site = Site::new();
    site.0.write("churn", include_str!("churn.sh"));
    let expected =
        site.ok(&format!("mkdir plain; cd plain; bash ~/churn {rounds} >out; {LOOK}; cat out"));
    (site, expected)
}

/// Waits until the mirror of the job in `directory` has a commit from now on.
pub fn await_mirror(site: &Site, directory: &str) {
    site.ok(&format!("nvthreads commit {directory}/.nvthreads/*"));
    wait_until("the mirror catches up", || site.list(directory)[0]["mirror_lag_s"] == 0.0);
}

/// A site whose job is stopped halfway, and is left only in its mirror.
fn lost() -> Site {
    let site = Site::new();
    let running = site.halfway(RUN);
    site.ok("nvthreads stop w/.nvthreads/*; rm -r w; touch go");
    running.finish().exits(75);
    site
}

#[track_caller]
fn finishes(site: &Site) {
    site.run(RUN).says("fetched the job").says("resuming").success();
    assert_eq!(site.text("w/out"), lines(20));
}

#[test]
fn a_stopped_job_is_in_its_private_mirror() {
    let site = lost();
    assert_eq!(site.ok("find m -perm /077"), "");
    finishes(&site);
    assert!(site.ok("nvthreads list w").contains("is up to date"));
}

#[test]
fn the_commit_for_sigterm_is_sent_before_the_run_ends() {
    let site = Site::new();
    site.0.write("count", crate::site::COUNT.replace("echo saw $signal >>out", "rm out; exit"));
    let running = site.halfway(RUN);
    running.signal(Signal::TERM);
    running.finish().says("holds no commit yet; starting from the beginning");
    site.ok("rm -r w; touch go");
    finishes(&site);
}

#[test]
fn a_job_that_is_lost_at_random_moments_finishes_in_another_directory() {
    if !crate::harness::is_thorough() {
        return;
    }
    let (site, expected) = churning(60);
    let run = |life: u32| {
        format!(
            "mkdir w{life}; cd w{life}; exec nvthreads run --sync 20ms --mirror ~/m -- bash ~/churn 60 >out"
        )
    };
    site.0.write("hold", "");
    for life in 0..5 {
        let running = site.shell(&run(life)).start();
        running.wait_for_error(if life == 0 { "round 2" } else { "resuming" });
        wait_until("it is mirrored", || {
            site.list(&format!("w{life}"))[0]["mirror_sent_bytes"] != 0
        });
        std::thread::sleep(std::time::Duration::from_millis(fastrand::u64(..300)));
        running.kill();
        site.ok(&format!("rm -rf w{life}"));
    }
    site.ok("rm hold");
    site.run(&run(5)).says("resuming").success();
    assert_eq!(site.ok(&format!("cd w5; {LOOK}; cat out")), expected);
    assert!(!site.has("w0"));
}

#[test]
fn a_lagging_mirror_gets_the_files_as_they_were_at_the_commit() {
    let site = Site::new();
    site.0.write(
        "job",
        r#"
        seq 200000 >a; cp a b; cp a c; exec 3>>log; echo 1 >&3; mv input done
        echo halfway >&2; until [[ -e ~/go ]]; do sleep 0.02; done
        cksum a b c done >>log; ls >&3
        dd if=/dev/zero of=a bs=4k count=300 seek=1 conv=notrunc status=none; echo y >b; rm c
        echo hanging >&2; while [[ -e ~/hang ]]; do sleep 0.02; done"#,
    );
    let run = "mkdir w; cd w; echo data >input; exec nvthreads run --sync 1h --mirror ~/m -- bash -e ~/job";
    let running = site.halfway(run);
    site.ok("mv m away; nvthreads commit w/.nvthreads/*; touch hang go");
    running.wait_for_error("hanging");
    running.wait_for_error("the job runs on and its mirror lags");
    assert!(site.ok("nvthreads list w").contains("has no commit of this run: the mirror"));
    site.ok("mv away m");
    running.wait_for_error("the mirror has caught up");
    running.kill();
    let expected = site.text("w/log");
    site.ok("rm -r w hang");
    site.run(run).says("is set aside in").says("resuming").success();
    assert_eq!(site.text("w/log"), expected);
}

#[test]
fn only_changes_are_sent_and_old_objects_go() {
    let site = Site::new();
    site.0.write("job", r#"
        head -c 6M /dev/urandom >big; echo halfway >&2
        for i in $(seq 8); do
          until [[ -e ~/go$i ]]; do sleep 0.02; done
          if ((i == 1)); then echo more >>big; else head -c 6M /dev/urandom >big; fi; echo "step $i" >&2
        done; sleep 1000"#);
    let running =
        site.halfway("mkdir w; cd w; exec nvthreads run --sync 1h --mirror ~/m -- bash ~/job");
    let size = || site.ok("cat m/* 2>/dev/null | wc -c").trim().parse::<u64>().unwrap();
    await_mirror(&site, "w");
    let first = size();
    for step in 1..=8 {
        site.0.write(format!("go{step}"), "");
        running.wait_for_error(&format!("step {step}"));
        await_mirror(&site, "w");
        assert!(step > 1 || size() < first + (2 << 20), "{} after {first}", size());
    }
    assert!(size() < 2 * first + (17 << 20), "{} after {first}", size());
    assert_eq!(site.ok("ls m | grep -c commit"), "1\n");
}

#[test]
fn a_second_run_fences_out_the_first() {
    let site = Site::new();
    let first = site.halfway(RUN);
    await_mirror(&site, "w");
    let second = site.shell(&RUN.replace(" w;", " v;")).start();
    second.wait_for_error("resuming");
    await_mirror(&site, "v");
    await_mirror(&site, "v");
    let objects = site.ok("ls m");
    site.ok("nvthreads commit w/.nvthreads/*");
    first.wait_for_error("another run has taken it over");
    second.kill();
    site.go();
    first.finish().success();
    assert_eq!((site.ok("ls m"), site.text("w/out")), (objects, lines(20)));
    site.ok("rm -r w v");
    finishes(&site);
}

#[test]
fn the_newer_of_store_and_mirror_counts() {
    let site = Site::new();
    let run = |place: &str, options: &str| {
        let job = "for i in 1 2 3; do echo $i >>out; echo step $i >&2; until [[ -e ~/go$i ]]; do sleep .02; done; done";
        format!(
            "mkdir -p {place}; cd {place}; exec nvthreads run --stop-on TERM {options} -- bash -c '{job}'"
        )
    };
    let until = |step: u32, script: String| {
        let running = site.shell(&script).start();
        running.wait_for_error(&format!("step {step}"));
        running.signal(Signal::TERM);
        let said = running.finish().exits(75).stderr;
        site.0.write(format!("go{step}"), "");
        said
    };
    until(1, run("a", "--mirror ~/m"));
    until(2, run("b", "--mirror ~/m"));
    let said = until(3, run("a", ""));
    assert!(said.contains("step 2"), "{said}");
    let done = site.run(&run("a", "--once --mirror ~/m")).success();
    assert!(!done.stderr.contains("fetched") && !done.stderr.contains("step"), "{done}");
    site.run(&run("c", "--once --mirror ~/m")).says("fetched").says("skipping").success();
    assert_eq!([site.text("a/out"), site.text("c/out")], [lines(3), lines(3)]);
}

#[test]
fn a_stale_store_gives_way_to_the_mirror() {
    let site = Site::new();
    let running = site.halfway(RUN);
    site.ok("nvthreads stop w/.nvthreads/*; cp -a w stale");
    running.finish().exits(75);
    site.run(&RUN.replace("--sync 1h", "--stop-after 0s")).exits(75);
    site.ok("rm -r w; mv stale w; echo mine >>w/out; touch go");
    finishes(&site);
    assert_eq!(site.ok("cat w/.nvthreads/*/aside/*/out.whole"), lines(10) + "mine\n");
}

#[test]
fn piped_and_appended_output_come_back() {
    for output in ["| cat >all", ">>all"] {
        let site = Site::new();
        let job =
            "seq 99999; echo halfway >&2; until [[ -e ~/go ]]; do sleep .02; done; echo 100000";
        let run = format!("mkdir w; cd w; nvthreads run --mirror ~/m -- bash -c '{job}' {output}");
        let running = site.halfway(&run);
        site.ok("nvthreads stop w/.nvthreads/*; touch go");
        running.finish();
        site.ok("rm -r w");
        site.run(&run).says("resuming").success();
        assert!(site.text("w/all") == lines(100_000), "{output}");
    }
}

#[test]
fn a_bad_mirror_is_named_and_nothing_is_resumed_from_it() {
    let site = lost();
    site.ok("cp -a m good");
    let flip = |object: &str| {
        format!(
            "f=$(ls m/{object}.* | tail -1); printf '\\xa5\\x5a' | dd of=$f bs=1 seek=$(($(stat -c %s $f) / 2)) conv=notrunc"
        )
    };
    for (damage, cause) in [
        (flip("pack"), "is missing or fails its checksum"),
        (flip("commit"), "fails its checksum"),
        ("truncate -s -1 m/pack.*".into(), "is damaged or incomplete: pack."),
        ("rm m/pack.*".into(), "is damaged or incomplete: pack."),
        ("rm m/commit.*".into(), "no object `commit.N`"),
        ("rm m/*; touch m/thesis.tex".into(), "holds other files, such as `thesis.tex`"),
    ] {
        site.ok(&damage);
        site.run(RUN).says(cause).exits(125);
        assert!(!site.has("w/out"), "{damage}");
        site.ok("rm -r m; cp -a good m");
    }
    site.run("nvthreads run --mirror m -- echo other")
        .says("holds a run of another command line")
        .exits(125);
    site.run(&format!("export SLURM_ARRAY_TASK_ID=2; {RUN}"))
        .says("SLURM_ARRAY_TASK_ID=2")
        .exits(125);
    finishes(&site);
    site.ok("rm m/commit.*");
    assert_eq!(site.ok("nvthreads run --fresh --mirror m -- echo other"), "other\n");
}

#[test]
fn a_mirror_that_cannot_be_reached_is_an_error() {
    let site = Site::new();
    for (options, cause) in [
        ("--mirror unmounted/m", "the directory above it does not exist"),
        ("--mirror count", "it is not a directory"),
        ("--mirror gs://bucket/job", "takes a directory or s3://BUCKET/PREFIX"),
        ("--mirror ''", "is empty"),
        ("--mirror st --store st", "must be apart"),
    ] {
        site.run(&format!("nvthreads run {options} -- touch ran")).says(cause).exits(125);
    }
    assert!(!site.has("ran"));
}
