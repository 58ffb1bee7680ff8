//! `doctor` says what to do about each thing that is missing.

use crate::harness::{self, Scratch, have};
use crate::shell;

/// What `doctor` says of `subject`, when it is run after `start`: the finding, and any remedy.
fn row(scratch: &Scratch, start: &str, subject: &str) -> String {
    let report = shell(scratch, &format!("{start} $NV doctor")).success().text();
    let mut lines = report.lines().skip_while(|line| !line.starts_with(&format!("{subject}  ")));
    let first = lines.next().unwrap_or_else(|| panic!("no {subject} in {report}"));
    lines.take_while(|line| line.starts_with(' ')).fold(first.into(), |row, line| row + line)
}

#[test]
fn it_names_the_remedy_only_where_one_is_needed() {
    let scratch = Scratch::unprivileged();
    let container = scratch.adopt(&harness::compile("tests/resume/programs/container.c", &[]));
    let container = container.to_str().unwrap();
    for subject in ["library", "heap, named modes", "process mode"] {
        let row = row(&scratch, "", subject);
        assert!(!row.contains("->"), "{row}");
    }
    for (start, subject, remedy) in [
        ("HOME=/proc/nowhere", "library", "Set XDG_CACHE_HOME"),
        ("cd /proc;", "stores here", "Give --store"),
        ("ulimit -v 8000000;", "heap, named modes", "ulimit -v unlimited"),
        ("ulimit -f 8000000;", "heap, named modes", "limits.conf"),
        ("TMPDIR=/proc/nowhere", "process mode", "TMPDIR"),
        ("PATH=/proc/nowhere", "building with it", "install pkg-config"),
        (container, "process: changed pages", "allow userfaultfd"),
        ("NVTHREADS_PTRACE_ONLY=1", "process: calls on files", "Linux 6.6"),
        (container, "process: thread ids", "user.max_user_namespaces"),
    ] {
        let row = row(&scratch, start, subject);
        assert!(row.contains("->") && row.contains(remedy), "after {start}: {row}");
    }
}

#[test]
fn its_remedy_for_a_missing_library_works() {
    if have("pkg-config") {
        let (scratch, subject) = (Scratch::unprivileged(), "building with it");
        let nowhere_else = "export PKG_CONFIG_LIBDIR=/proc/nowhere PKG_CONFIG_PATH=;";
        let advice = row(&scratch, nowhere_else, subject);
        let (install, export) =
            advice.split_once("run: nvthreads").unwrap().1.split_once("and:").unwrap();
        let after = row(&scratch, &format!("{nowhere_else} $NV {install}; {export};"), subject);
        assert!(after.ends_with("pkg-config finds this version"), "{after}");
    }
}

#[test]
fn a_reader_that_has_left_causes_no_panic() {
    let script = "exec 3> >(:); wait $!; env --default-signal=PIPE $NV doctor >&3 || exit";
    assert_eq!(shell(&Scratch::new(), script).exits(128 + libc::SIGPIPE).stderr, "");
}
