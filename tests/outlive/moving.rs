//! A job resumes in another directory, and after its temporary files were wiped.

use crate::harness::corpus::lines;
use crate::harness::{self, Running, Scratch};
use crate::site::Site;

/// Works through absolute paths that it has learnt at its start, before and after it says `halfway`.
const ABSOLUTE: &str = r#"
here=$PWD
exec 3>>"$here/open" 4<"$here/input"
step() {
  read -r line <&4; echo $line >&3; echo $line >>"$here/out"
  mkdir -p "$here/deep/$1"; cp "$here/input" "$here/deep/$1/new"; mv "$here/deep/$1/new" "../${here##*/}/deep/$1/copy"
  ln -s "$here/deep/$1/copy" "$here/link$1"; cmp "link$1" input; rm "$here/link$1"
  [[ $(realpath deep) == "$here/deep" && $(/bin/pwd) == "$here" && $("$here/script" a) == "-u a" ]]
}
for i in 1 2 3; do
  step $i; echo halfway $i >&2
  until [[ -e ~/go$i ]]; do sleep 0.02; done
  echo after >>"$here/late"
  if [[ -e ~/hang$i ]]; then echo hanging >&2; until [[ ! -e ~/hang$i ]]; do sleep 0.02; done; fi
done"#;
const RUN: &str = "exec nvthreads run --sync 1h -- bash -e ~/absolute";

/// A site with a job in `old/a`, killed after it has gone on from its commit.
fn crashed() -> Site {
    let site = Site::new();
    site.0.write("absolute", ABSOLUTE);
    site.ok(r#"mkdir -p old/a new; cd old/a; seq 3 >input; cp /bin/sh shell
        printf '#!%s -u\necho -$- "$@"\n' "$PWD/shell" >script; chmod +x script"#);
    crash(&site, site.halfway(&format!("cd old/a; {RUN}")), "old/a", 1);
    site
}

fn crash(site: &Site, running: Running, directory: &str, step: u32) {
    site.ok(&format!("nvthreads commit {directory}/.nvthreads/*; touch hang{step} go{step}"));
    running.wait_for_error("hanging");
    running.kill();
    site.ok(&format!("rm hang{step}"));
}

#[track_caller]
fn finishes_in(site: &Site, directory: &str) {
    site.run(&format!("touch go2 go3; cd {directory}; {RUN}")).says("resuming").success();
    let all = site.ok(&format!("cd {directory}; cat out open deep/3/copy late"));
    assert_eq!(all, lines(3).repeat(3) + &"after\n".repeat(3));
}

#[test]
fn a_copy_resumes_and_leaves_the_original_alone() {
    let mut copies = vec![
        "cp -a old/a new/b",
        "cp -r old/a new/b",
        "mkdir new/b; tar -C old/a -c . | tar -C new/b -x",
    ];
    copies.extend(harness::have("rsync").then_some("rsync -a old/a/ new/b"));
    for copy in copies {
        let site = crashed();
        site.ok(copy);
        let look = || site.ok("find old -printf '%p %s %T@ %C@\n' | sort");
        let before = look();
        finishes_in(&site, "new/b");
        assert_eq!(look(), before, "{copy}");
        finishes_in(&site, "old/a");
    }
}

#[test]
fn a_job_moves_again_and_again_and_nothing_appears_where_it_was() {
    let site = crashed();
    site.ok("mv old/a new/b; rmdir old");
    // No commit follows this move.
    site.halfway(&format!("cd new/b; {RUN}")).kill();
    site.ok("mv new/b c");
    crash(&site, site.halfway(&format!("cd c; {RUN}")), "c", 2);
    site.ok("mv c 'd e'");
    finishes_in(&site, "'d e'");
    assert!(!site.has("old") && !site.has("new/b") && !site.has("c"));
}

#[test]
fn it_moves_where_namespaces_are_forbidden() {
    let site = crashed();
    site.0.adopt(&harness::compile("tests/resume/programs/container.c", &[]));
    site.ok("mv old/a new/b; touch go2 go3");
    site.run(&format!("cd new/b; {}", RUN.replace("exec", "exec ~/container")))
        .says("resuming")
        .success();
    assert_eq!((site.text("new/b/out"), site.has("old/a")), (lines(3), false));
}

#[test]
fn arguments_may_name_the_new_place_and_the_parent_may_come_along() {
    let site = Site::new();
    site.ok("mkdir -p p/build; cp count p/");
    let run =
        |top: &str| format!("cd {top}/build; exec nvthreads run -- bash $PWD/../count $PWD/x");
    let running = site.halfway(&run("p"));
    site.ok("nvthreads stop p/build/.nvthreads/*; mv p q; touch go");
    running.finish().exits(75);
    site.run(&run("q")).says("/q takes the place of").success();
    assert_eq!(site.text("q/build/out"), lines(20));
}

#[test]
fn a_copy_does_not_take_the_originals_files_outside_it() {
    let site = Site::new();
    site.ok("mkdir a");
    let run = "exec nvthreads run --store st -- bash -c 'exec 3>>~/shared; echo a >&3; . ~/count'";
    let running = site.halfway(&format!("cd a; {run}"));
    site.ok("nvthreads stop a/st; cp -a a b; touch go");
    running.finish().exits(75);
    site.run(&format!("cd b; {run}")).says("belongs to the original").exits(125);
}

#[test]
fn a_finished_step_stays_finished_in_an_unpacked_archive() {
    let site = Site::new();
    let run = "nvthreads run --once -- sort -o out in";
    site.ok(&format!("mkdir a b; cd a; seq 9 >in; {run}; tar -c . | tar -C ../b -x"));
    site.run(&format!("cd b; {run}")).says("has finished before; --fresh").success();
    site.run(&format!("cd b; echo 0 >>in; {run}")).says("b/in has changed").success();
}

#[test]
fn the_contents_of_a_large_input_decide() {
    let site = Site::new();
    let run = "exec nvthreads run --store st --sync 50ms -- bash -c 'exec 3<big; . count'";
    site.ok("truncate -s 260M big");
    let running = site.halfway(run);
    // The checksum is made beside the job, and a later commit has it.
    site.ok("nvthreads commit st; cksum big big big; nvthreads stop st");
    running.finish().exits(75);
    let poke = |byte: &str| {
        format!(r"printf '{byte}' | dd of=big bs=1 seek=123456789 conv=notrunc; touch go")
    };
    site.ok(&poke("x"));
    site.run(run).says("big has changed").exits(125);
    site.ok(&poke(r"\0"));
    site.run(run).says("resuming").success();
}

#[test]
fn temporary_files_come_back_after_a_wipe() {
    const JOB: &str = r#"
        d=$(mktemp -d); mkdir $d/empty; seq 50000 >$d/closed; ln $d/closed $d/twin; ln -s closed $d/link
        echo old >$d/doomed; chmod 400 $d/closed; echo shared >$SHM/file
        exec 3>$d/open; echo 1 >&3
        echo halfway >&2; until [[ -e ~/go ]]; do sleep 0.02; done
        echo 2 >&3; cat $d/doomed >out; rm $d/doomed; mkdir $d/empty/new
        echo hanging >&2; while [[ -e ~/hang ]]; do sleep 0.02; done
        seq 50000 | cmp - $d/link; [[ $d/twin -ef $d/closed ]]; mktemp >/dev/null
        cat $d/open $SHM/file >>out; stat -c %a $d $d/closed >>out"#;
    for next in ["t1", "t2"] {
        let (site, shared) = (Site::new(), Scratch::under("/dev/shm"));
        std::fs::set_permissions(shared.dir(), std::os::unix::fs::PermissionsExt::from_mode(0o777))
            .unwrap();
        site.0.write("job", JOB);
        let shm = shared.dir().display();
        let run = |tmp: &str| {
            format!("cd w; SHM={shm} TMPDIR=~/{tmp} exec nvthreads run --sync 1h -- bash -e ~/job")
        };
        site.ok("mkdir w t1 t2");
        let running = site.halfway(&run("t1"));
        site.ok("nvthreads commit w/.nvthreads/*; touch hang go");
        running.wait_for_error("hanging");
        running.kill();
        site.ok(&format!("rm -rf hang t1 {shm}/*"));
        site.run(&run(next)).says("brought back").success();
        assert_eq!(site.text("w/out"), "old\n1\n2\nshared\n700\n400\n");
        assert_eq!(site.has("t1"), next == "t1");
    }
}

#[test]
fn a_wiped_temporary_file_above_the_limit_is_named() {
    let site = Site::new();
    site.ok("mkdir w t");
    let run = "cd w; TMPDIR=~/t exec nvthreads run --store st -- bash -c 'truncate -s 257M ~/t/huge; . ~/count'";
    let running = site.halfway(run);
    site.ok("nvthreads stop w/st; rm t/huge");
    running.finish().exits(75);
    site.run(run).says("t/huge, which the program used").exits(125);
}
