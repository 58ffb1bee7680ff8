//! Secure memory views, through smv.h and `run --private-stacks` and `--private-heaps`.

#[path = "../harness/mod.rs"]
mod harness;
mod servers;

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use harness::{Finished, Scratch, Watched, compile, compile_linked};

/// What the programs spell in a domain, and outside any.
const SECRET: &str = "abcdefghijklmnopqrst";
const PUBLIC: &str = "ABCDEFGHIJKLMNOPQRST";

fn program(name: &str) -> PathBuf {
    let build = if name == "unmodified" { compile } else { compile_linked };
    build(&format!("tests/views/{name}.c"), &[])
}

fn direct(scratch: &Scratch, file: &str, case: &str) -> Command {
    let mut command = scratch.command(scratch.adopt(&program(file)));
    command.arg(case);
    command
}

fn run(scratch: &Scratch, options: &str, file: &str, case: &str) -> Command {
    let mut command = scratch.nvthreads(["run"]);
    command.args(options.split(' ')).arg("--").arg(program(file)).arg(case);
    command
}

fn has(file: &Path, text: &str) -> bool {
    let mut grep = Command::new("grep");
    grep.args(["-rqF", text]).arg(file).finish().status.success()
}

macro_rules! cases {
    ($($file:ident: $($case:ident)*;)*) => {
        const CASES: &[(&str, &str)] = &[$($((stringify!($file), stringify!($case)),)*)*];
        $($(
            #[test]
            fn $case() {
                let scratch = Scratch::new();
                direct(&scratch, stringify!($file), stringify!($case)).finish().success();
                assert!(!scratch.path(".nvthreads").exists(), "a store was opened");
            }
        )*)*
    };
}

cases! {
    policy: privileges write_only revocation system_calls children bad_input too_late wiping many_domains
        limits allocator default_domain handlers bustle;
    outside: older_than_the_views pool_beside_a_child store_too_late;
    private: stacks_of_a_view heaps_of_a_view globals_open globals_closed;
}

#[test]
fn views_work_beside_named_and_heap() {
    let cases = ["privileges", "children", "bad_input", "too_late", "default_domain"]
        .map(|case| ("policy", case));
    for mode in ["--persist named", "--persist heap"] {
        for (file, case) in cases.into_iter().chain([("private", "globals_closed")]) {
            run(&Scratch::new(), mode, file, case).finish().success();
        }
    }
    run(&Scratch::new(), "--persist process", "policy", "unsupported").finish().success();
}

#[test]
fn domains_stay_out_of_stores() {
    for options in [None, Some("--persist heap"), Some("--private-stacks")] {
        let scratch = Scratch::new();
        scratch.adopt(&program("outside"));
        for count in ["1\n", "2\n"] {
            let mut command = match options {
                Some(options) => run(&scratch, options, "outside", "beside_a_store"),
                None => direct(&scratch, "outside", "beside_a_store"),
            };
            assert_eq!(command.finish().success().text(), count);
        }
        let store = scratch.path(".nvthreads/outside");
        scratch.nvthreads(["check"]).arg(&store).finish().success();
        assert!(has(&store, PUBLIC) && !has(&store, SECRET));
    }
}

#[test]
fn a_violation_is_reported_and_raises_sigsegv() {
    let done = direct(&Scratch::unprivileged(), "outside", "uncaught").finish();
    assert_eq!(done.status.signal(), Some(libc::SIGSEGV), "{done}");
    let report = format!("nvthreads: violation: {}, from ", done.text());
    done.says(&report).says("outside+0x");
}

#[test]
fn domains_guarded_pools_and_private_stacks_stay_out_of_core_dumps() {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    let limit = rustix::process::getrlimit(rustix::process::Resource::Core).maximum;
    if !pattern.starts_with("core") || limit.is_some() {
        return harness::skip("core dumps are limited, or do not go to the working directory");
    }
    for (variable, signal) in [("IN_THREAD", Some(libc::SIGSEGV)), ("IN_CHILD", None)] {
        let scratch = Scratch::new();
        let done = direct(&scratch, "outside", "core").env(variable, "1").finish();
        assert!(done.status.signal() == signal && done.stderr.is_empty(), "{done}");
        assert!(has(scratch.dir(), PUBLIC) && !has(scratch.dir(), SECRET), "{variable}");
    }
}

#[test]
fn what_is_not_protected_or_not_stored_is_said() {
    let scratch = Scratch::new();
    direct(&scratch, "outside", "threads_in_a_child").finish().success().says("has no views");
    for case in ["globals_closed", "heaps_of_a_view"] {
        run(&scratch, "--persist heap", "private", case).finish().success().says("is not stored");
    }
    let wrapped = |script: &str| {
        let mut command = scratch.nvthreads(["run", "--private-stacks", "--", "sh", "-c", script]);
        command.arg(program("unmodified")).finish()
    };
    wrapped(r#""$0" stacks; true"#).success().says("nothing was made private");
    let done = wrapped(r#"/bin/true; PRIVATE=1 exec "$0" stacks"#).success();
    assert!(!done.stderr.contains("nothing was made private"), "{done}");
}

#[test]
fn closed_globals_leave_each_kind_of_linking_working() {
    for flags in [&["-Wl,-z,now"][..], &["-no-pie", "-fno-pie", "-Wl,-z,norelro"]] {
        let program = compile_linked("tests/views/private.c", flags);
        Scratch::new().command(program).arg("globals_closed").finish().success();
    }
}

/// Runs a case plainly, under `option`, and under its report-only form. Returns the last two.
fn three_ways(option: &str, case: &str) -> [Finished; 2] {
    let scratch = Scratch::new();
    direct(&scratch, "unmodified", case).finish().success();
    let enforced = run(&scratch, option, "unmodified", case).env("PRIVATE", "1").finish();
    let listed = run(&scratch, &format!("{option}=report"), "unmodified", case).finish();
    assert!(
        !scratch.path(".nvthreads").exists() && !listed.stderr.contains("violation"),
        "{listed}"
    );
    [enforced.success().says("violation: thread"), listed.success().says("sharing: thread")]
}

#[test]
fn an_unmodified_program_gets_private_stacks() {
    for done in three_ways("--private-stacks", "stacks") {
        done.says("read domain stack (of thread").says("write domain stack (of thread");
    }
    for done in three_ways("--private-stacks", "system_calls") {
        assert_eq!(done.stderr.matches("in a system call").count(), 2, "{done}");
    }
}

#[test]
fn an_unmodified_program_gets_private_heaps() {
    let [enforced, listed] = three_ways("--private-heaps", "heaps");
    enforced.says("(the heap of thread").says("free refused");
    listed.says("(the heap of thread").says("free in domain");
}

#[test]
fn a_program_that_shares_nothing_runs_in_silence() {
    for options in [
        "--private-stacks --private-heaps",
        "--private-stacks=report --private-heaps=report",
        "--private-stacks --persist heap",
    ] {
        let done = run(&Scratch::new(), options, "unmodified", "no_sharing").finish().success();
        let said = done.stderr.lines().filter(|line| !line.contains("no named object")).count();
        assert!(done.text() == "48\n".repeat(40) && said == 0, "{done}");
    }
}

#[test]
fn privacy_that_cannot_be_given_is_refused() {
    let scratch = Scratch::new();
    let refused = |options| run(&scratch, options, "unmodified", "stacks").finish().exits(125);
    refused("--private-stacks --persist process").says("need threads that are processes");
    refused("--private-heaps --persist heap").says("domains stay out of stores");
    refused("--private-heaps=perhaps").says("not enforce or report");
    let library = harness::prefix().join("lib/libnvthreads.so");
    scratch.command(compile("tests/views/late.c", &[])).arg(library).finish().success();
    let fixed = compile("tests/programs/hello.c", &["-static"]);
    let own = compile("tests/behaviour/programs/own_allocator.c", &[]);
    for (program, cause) in [(fixed, "statically linked"), (own, "its own allocator")] {
        scratch.nvthreads(["run", "--private-heaps"]).arg(program).finish().exits(125).says(cause);
    }
}

#[test]
fn an_over_read_reaches_the_private_key_only_without_domains() {
    if !Path::new("/usr/include/openssl/core_names.h").exists() {
        return harness::skip("the headers of OpenSSL 3 are not installed");
    } else if !harness::have("openssl") {
        return;
    }
    let (scratch, example) =
        (Scratch::new(), compile_linked("examples/private_key.c", &["-lcrypto"]));
    let generate = ["genpkey", "-algorithm", "RSA", "-out", "key.pem"];
    scratch.command("openssl").args(generate).finish().success();
    let run = |mode| scratch.command(&example).args(["key.pem", mode]).finish().success();
    assert_eq!(run("plain").text(), "the key leaked\n");
    assert_eq!(run("domains").says("in view 1 may not read domain 2").text(), "the key is safe\n");
}

/// There, the processor has protection keys, which change what the kernel makes of a protection.
#[test]
#[ignore = "boots an emulated machine"]
fn the_suite_passes_in_the_guest() {
    let mut script =
        String::from("set -e; export HOME=/tmp PMO_HOME=/tmp/pools; grep -q ospke /proc/cpuinfo\n");
    for (file, case) in CASES {
        script += &format!("${file} {case} 2>errors || {{ echo {case}; tail errors; exit 1; }}\n");
    }
    script +=
        "export PRIVATE=1; for it in stacks heaps; do $NV run --private-$it $unmodified $it; done";
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest-run"));
    guest.args(["--user", "--smp", "2", "--timeout", "900"]).env_remove("LD_LIBRARY_PATH");
    let programs = ["policy", "outside", "private", "unmodified"].map(|name| (name, program(name)));
    for (name, path) in programs.into_iter().chain([("NV", Scratch::new().binary())]) {
        guest.arg("--file").arg(&path).arg("--env").arg(format!("{name}={}", path.display()));
    }
    // glibc loads it to unwind a thread.
    let unwinder = Command::new("cc").arg("-print-file-name=libgcc_s.so.1").finish().text();
    guest.arg("--file").arg(std::fs::canonicalize(unwinder.trim()).unwrap());
    guest.args(["--", "busybox", "sh", "-c", &script]);
    guest.start().within(Duration::from_secs(1000)).finish().success();
}
