//! A resume whose inputs have changed is refused, and one whose inputs have not is not.

use crate::project::project;

#[test]
fn an_input_with_a_new_mode_is_still_compared() {
    let project =
        project!("read('conf'); commit(); os.chmod('conf', 0o600); commit(); commit(); die()");
    project.ok("echo 1 > conf");
    project.crash("job");
    project.ok("echo 2 > conf");
    project.refused("job").says("/conf has changed");
    project.sh("job --accept conf").success().says("resuming");
}

#[test]
fn a_link_that_leads_elsewhere_now() {
    for (link, path) in [("conf", "conf"), ("current", "current/conf"), ("conf", "v1/../conf")] {
        let project = project!(&format!("read('{path}'); commit(); die()"));
        let point = |at: &str| format!("ln -sfn {at} current; ln -sfn {at}/conf conf");
        project.ok(&format!("mkdir v1 v2; echo 1 > v1/conf; echo 2 > v2/conf; {}", point("v1")));
        project.crash("job");
        project.ok(&point("v2"));
        project.refused("job").says(&format!("/{link} has changed"));
        project.sh(&format!("{}; job", point("v1"))).success().says("resuming");
    }
}

#[test]
fn piped_input_that_was_empty_and_now_is_not() {
    let project = project!("lines = sys.stdin.readlines(); commit(); die(); say(len(lines))");
    project.crash("true | job");
    project.refused("seq 9 | job").says("stdin had ended after 0 bytes, and now goes on");
    assert_eq!(project.ok("true | job"), "0\n");
}

#[test]
fn an_input_that_was_added_after_a_failure() {
    let project = project!(
        "
        total = sum(int(read('in/' + name)) for name in os.listdir('in')); commit()
        if not os.path.exists('outdir'): sys.exit('no outdir')
        say(total)"
    );
    project.sh("mkdir in; echo 1 > in/a; job").exits(1);
    project.ok("mkdir outdir; echo 10 > in/b; touch in/notes.txt");
    project.refused("job").says("/in/b. To go on without that");
    assert_eq!(project.ok("job --accept in/b"), "1\n");
}

#[test]
fn a_mapped_file_with_a_second_name_is_no_stranger_s() {
    let project = project!(
        "
        file = open('a', 'r+b'); memory = mmap.mmap(file.fileno(), 0); os.link('a', 'b'); commit()
        say(memory[:3]); memory[:3] = b'new'; die()"
    );
    project.crash("echo 0123 > a; job");
    assert_eq!(project.ok("job"), "b'012'\n");
}
