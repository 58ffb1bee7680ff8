//! C++ in a persistent heap: hidden pointers to code, and `nvthreads.hpp`.

use std::path::Path;

use crate::harness::{Finished, Scratch, Watched, compile_linked};

fn build(flags: &[&str]) -> std::path::PathBuf {
    compile_linked("tests/programs/modern.cc", flags)
}

fn run(scratch: &Scratch, mode: &str, program: &Path, arguments: &[&str]) -> Finished {
    let mut run = scratch.nvthreads(["run", "--store", "store", "--persist", mode]);
    run.arg(program).args(arguments).finish()
}

#[test]
fn virtual_functions_shared_ptr_and_function_work_in_later_runs() {
    for mode in ["heap", "named"] {
        let (scratch, program) = (Scratch::new(), build(&[]));
        assert_eq!(run(&scratch, mode, &program, &["objects"]).success().text(), "1 4 42 2\n");
        assert_eq!(run(&scratch, mode, &program, &["objects", "crash"]).text(), "2 4 42 2\n");
        // This run leaves the objects alone.
        run(&scratch, mode, &program, &["containers"]).success();
        assert_eq!(run(&scratch, mode, &program, &["objects"]).success().text(), "3 4 42 2\n");
    }
}

#[test]
fn another_build_is_refused_and_the_first_still_works() {
    for flags in [&[][..], &["-no-pie", "-fno-pie"]] {
        let (scratch, first) = (Scratch::new(), build(flags));
        let second = build(&[flags, &["-DVERSION=2"]].concat());
        run(&scratch, "heap", &first, &["objects"]).success();
        run(&scratch, "heap", &second, &["objects"])
            .exits(125)
            .says("the program, which has been rebuilt");
        assert_eq!(run(&scratch, "heap", &first, &["objects"]).success().text(), "2 4 42 2\n");
        let mut ignoring = scratch.nvthreads(["run", "--store", "store", "--persist", "heap"]);
        ignoring.env("NVTHREADS_STALE_CODE", "ignore").arg(&second).arg("containers");
        ignoring.finish().success().says("void");
    }
}

#[test]
fn a_plugins_object_needs_the_plugin_at_the_start() {
    let (scratch, program) = (Scratch::new(), build(&[]));
    std::fs::copy(build(&["-DPLUGIN", "-shared", "-fPIC"]), scratch.path("plugin")).unwrap();
    run(&scratch, "heap", &program, &["plugin"]).success();
    run(&scratch, "heap", &program, &["plugin"]).exits(125).says("code of plugin");
    let mut preloaded = scratch.command(&program);
    preloaded.envs([
        ("NVTHREADS_STORE", "store"),
        ("NVTHREADS_PERSIST", "heap"),
        ("LD_PRELOAD", "./plugin"),
    ]);
    assert_eq!(preloaded.arg("plugin").finish().success().text(), "2 6 42 2\n");
}

#[test]
fn containers_persist_in_named_and_outlive_a_rebuild() {
    let (scratch, first, second) = (Scratch::new(), build(&[]), build(&["-DVERSION=2"]));
    assert_eq!(run(&scratch, "named", &first, &["containers", "crash"]).text(), "1000 1000\n");
    assert_eq!(run(&scratch, "named", &second, &["containers"]).success().text(), "2000 2000\n");
    run(&scratch, "named", &first, &["mistyped"]).exits(3).says("stored as another type");
}
