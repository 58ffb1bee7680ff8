//! Jobs with many files, descriptors or pages are followed in quick ways, and to the same effect.

use crate::harness::{Watched, skip};
use crate::job::{Job, MACHINES};
use crate::kills::{INTO_OUT, survives};

const BY_PTRACE: &str = r#"NVTHREADS_PTRACE_ONLY=1 exec "$@" > out"#;

fn busy(case: &str) -> Job {
    Job::of_c("busy", &[], &[case]).in_shell(INTO_OUT)
}

macro_rules! resumes {
    ($($case:ident)*) => {$(
        #[test]
        fn $case() {
            for (machine, shell) in MACHINES.into_iter().zip([INTO_OUT, BY_PTRACE]) {
                let job = busy(stringify!($case)).on(machine).in_shell(shell);
                job.crash();
                job.resume();
            }
        }
    )*};
}

resumes! {
    signals
    removed_in_use
    new_then_overwritten
    large_overwrites
    names_used_again
    one_file_opened_often
}

#[test]
fn files_that_were_removed_in_a_burst_and_are_still_in_use() {
    let job = busy("committed_in_use");
    job.beside("mkdir files; for n in $(seq 0 299); do printf old > files/$n; done");
    job.crash();
    job.resume();
}

#[test]
fn a_directory_that_someone_swaps_is_not_taken_for_the_job_s() {
    let script = "import os, sys, time
os.chdir('files')
for n in range(200): os.unlink(str(n))
print('halfway', file=sys.stderr, flush=True)
while not os.path.exists('../go'): time.sleep(0.002)
for n in range(200, 300): os.unlink(str(n))";
    let job = Job::new(&["python3", "-Sc", script]);
    job.beside("mkdir files; cd files; touch $(seq 0 299)");
    let running = job.command().start();
    running.wait_for_error("halfway");
    job.beside("mv files theirs; cp -a theirs files; touch go");
    running.finish().success();
    job.beside("rmdir theirs; test $(ls files | wc -l) = 100");
}

#[test]
fn many_small_files_come_and_go() {
    survives(20, || Job::of_c("churn", &[], &["100"]).in_shell(INTO_OUT));
}

#[test]
fn an_edit_of_one_among_many_outputs_is_noticed() {
    let job = busy("many_outputs");
    job.crash();
    job.beside("cp -p files/7 was; printf new > files/7; touch -r was files/7");
    job.command().finish().exits(125).says("files/7 has changed");
    job.beside("mv was files/7");
    job.resume();
}

#[test]
fn huge_pages_stay_huge_or_become_so_again() {
    let job = busy("huge_pages");
    job.crash();
    job.resume();
    let sizes: Vec<u32> = job.text("out").split_whitespace().flat_map(str::parse).collect();
    if sizes[0] < 16 << 10 {
        return skip("this machine gives no huge pages");
    }
    assert!(sizes[1..].iter().all(|&size| size >= 16 << 10), "{sizes:?}");
}
