//! How the command finds a program, and refuses one that it cannot protect.

mod harness;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use harness::{Finished, Scratch, Watched, compile};

fn heap(scratch: &Scratch, program: impl AsRef<Path>) -> Finished {
    scratch.nvthreads(["run", "--persist", "heap", "--"]).arg(program.as_ref()).finish()
}

fn refused(done: Finished, reason: &str) {
    assert_eq!(done.exits(125).says(reason).says("--persist process").text(), "");
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn statuses_mean_what_they_mean_for_env() {
    let scratch = Scratch::new();
    heap(&scratch, "no-such-program").exits(127).says("no-such-program");
    heap(&scratch, scratch.write("data", "")).exits(126).says("Permission denied");
    heap(&scratch, scratch.dir()).exits(126);
    let script = scratch.write("script", "#!/bin/sh\r\necho hello\r\n");
    chmod(&script, 0o755);
    heap(&scratch, script).exits(127).says(r"/bin/sh\r");
    scratch.nvthreads(["run", "--persist", "all", "--", "true"]).finish().exits(125).says("heap");
    scratch.nvthreads(["run", "--sync", "soon", "--", "true"]).finish().exits(125).says("100ms");
    scratch.nvthreads(["run"]).finish().exits(125);
    assert!(!scratch.path(".nvthreads").exists());
}

#[test]
fn a_static_program_is_refused_even_as_an_interpreter() {
    let scratch = Scratch::new();
    for flag in ["-static", "-static-pie"] {
        let program = scratch.adopt(&compile("tests/programs/hello.c", &[flag]));
        refused(heap(&scratch, &program), "statically linked");
        let script = scratch.write("script", format!("#! {} -x\n", program.display()));
        chmod(&script, 0o755);
        refused(heap(&scratch, script), "statically linked");
        let mut wrapped = scratch.nvthreads(["run", "--persist", "heap", "env"]);
        refused(wrapped.arg(&program).finish(), "statically linked");
    }
}

#[test]
fn a_privileged_or_foreign_program_is_refused() {
    let scratch = Scratch::new();
    let program = scratch.adopt(&compile("tests/programs/hello.c", &[]));
    for mode in [0o4700, 0o2710] {
        chmod(&program, mode);
        refused(heap(&scratch, &program), "setuid or setgid");
    }
    chmod(&program, 0o700);
    let mut bytes = fs::read(&program).unwrap();
    bytes[18] = libc::EM_AARCH64 as u8;
    let foreign = scratch.write("foreign", bytes);
    chmod(&foreign, 0o700);
    refused(heap(&scratch, foreign), "not an x86-64 program");

    let setcap = scratch.command("setcap").arg("cap_net_bind_service+p").arg(&program).output();
    if !setcap.is_ok_and(|setcap| setcap.status.success()) {
        return harness::skip("this user cannot set file capabilities");
    }
    refused(heap(&scratch, program), "capabilities");
}

#[test]
fn a_program_with_the_threads_of_rust_std_is_refused() {
    let scratch = Scratch::new();
    let source = scratch.write("std.rs", "fn main() { std::thread::spawn(|| ()).join().unwrap() }");
    let mut rustc = std::process::Command::new("rustc");
    rustc.args(["-O", "-Cstrip=symbols", "--out-dir"]).arg(scratch.dir()).arg(source);
    rustc.finish().success();
    refused(heap(&scratch, "./std"), "Rust's std");
    let mut preloaded = scratch.command("./std");
    preloaded.env("LD_PRELOAD", harness::prefix().join("lib/libnvthreads.so"));
    refused(preloaded.env("NVTHREADS_PERSIST", "heap").finish(), "Rust's std");
}

#[test]
fn a_go_program_is_refused() {
    if harness::have("gofmt") {
        refused(heap(&Scratch::new(), "gofmt"), "Go program");
    }
}

#[test]
fn the_library_is_loaded_whatever_the_home_is_like() {
    let scratch = Scratch::unprivileged();
    let loaded_from = |home: &Path| {
        let mut run = scratch.nvthreads(["run", "--persist", "named", "--"]);
        let done = run.args(["grep", "libnvthreads", "/proc/self/maps"]).env("HOME", home).finish();
        done.success().text()
    };
    assert!(loaded_from(scratch.dir()).contains("/.cache/nvthreads/"));
    for home in [scratch.path("my home"), scratch.path("a:b"), "/proc/nowhere".into()] {
        assert!(loaded_from(&home).contains("memfd:libnvthreads.so"));
    }
    let versions = fs::read_dir(scratch.path(".cache/nvthreads")).unwrap();
    for version in versions {
        fs::write(version.unwrap().path().join("libnvthreads.so"), "torn").unwrap();
    }
    assert!(loaded_from(scratch.dir()).contains("/.cache/nvthreads/"));
    chmod(&scratch.path(".cache"), 0o777);
    assert!(loaded_from(scratch.dir()).contains("memfd:libnvthreads.so"));
}
