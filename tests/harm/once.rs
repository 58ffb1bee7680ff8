//! `--once` and `--success`.

use crate::project::project;

const COPIES: &str = "write('runs', 'x', 'a'); write('out', read('in'))";

#[test]
fn it_says_when_it_skips_and_runs_again_when_it_must() {
    let project = project!(COPIES);
    project.ok("echo 1 > in; job --once");
    for (change, says, runs) in [
        ("touch in", "skipping `python3 -SB job.py`", 1),
        ("echo 2 > in", "/in has changed", 2),
        ("rm out", "/out is gone", 3),
        ("echo >> job.py", "/job.py has changed", 4),
        ("echo edit > out", "/out has changed since; --fresh runs it again", 4),
        ("export SEED=2", "the variable SEED differs", 4),
        ("rm s/state.result", "the list of its files is lost", 5),
    ] {
        project.sh(&format!("{change}; job --once")).success().says(says);
        assert_eq!(project.text("runs").len(), runs, "{change}");
    }
}

#[test]
fn other_stdin_never_gets_the_first_result() {
    let project = project!("");
    project.ok("printf 'a2\\na1\\n' > a; printf 'b2\\nb1\\n' > b");
    for store in ["", "--store s"] {
        let script = format!(
            "for f in a b; do run {store} --once -- sort < $f > $f.sorted; done; cat ?.sorted"
        );
        assert_eq!(project.ok(&script), "a1\na2\nb1\nb2\n");
    }
    assert_eq!(
        project.ok("cat a | run --once -- sort; cat a | run --once -- sort"),
        "a1\na2\na1\na2\n"
    );
    project.refused("cat b | run --once -- sort").says("stdin does not begin with").says("--key");
}

#[test]
fn a_new_file_among_the_inputs_runs_it_again() {
    let project = project!("say(sum(int(read('in/' + name)) for name in os.listdir('in')))");
    let script =
        "mkdir in; echo 1 > in/a.txt; job --once; sleep 0.02; echo 10 > in/b.txt; job --once";
    assert_eq!(project.ok(script), "1\n11\n");
}

#[test]
fn other_statuses_can_mean_success() {
    let project = project!("commit(); sys.exit(10)");
    project.sh("job --once --success 10,20").exits(10);
    project.sh("job --once").exits(10).says("skipping");
    project.sh("job --fresh; job").exits(10).says("resuming").says("--success 10");
    project.sh("job --success ok").exits(125).says("not a list of statuses");
}

/// The second step knows so large an input by its time, which filling it again must not change.
#[test]
fn a_script_of_steps_resumes_after_a_large_first_result() {
    let project = project!("open('mesh').read(9); commit(); die(); say('done')");
    let script = "run --once -- python3 -Sc 'import os; os.write(1, bytes(257 << 20))' > mesh && job --once >> result";
    project.crash(script);
    project.sh(script).success().says("skipping").says("resuming");
    assert_eq!(project.text("result"), "done\n");
}
