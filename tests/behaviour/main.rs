//! Small programs, one per behaviour, each of which must end in `named` and `heap` mode, and with
//! shared threads, as it does without nvthreads. To run one: `cargo test --test behaviour fork::heap`.

#[path = "../harness/mod.rs"]
mod harness;

use std::path::{Path, PathBuf};
use std::time::Duration;

use harness::{Finished, Scratch, Watched, compile};

/// Builds a program, and puts it and what it loads in `scratch`.
fn build(scratch: &Scratch, name: &str) -> PathBuf {
    let source = format!("tests/behaviour/programs/{name}");
    let is_c = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("{source}.c")).exists();
    if ["dlopen", "deep_plugin"].contains(&name) {
        scratch.adopt(&compile("tests/behaviour/programs/plugin.c", &["-shared", "-fPIC"]));
    }
    let flags: &[&str] = if name == "openmp" { &["-fopenmp"] } else { &[] };
    scratch.adopt(&compile(&format!("{source}.{}", if is_c { "c" } else { "cc" }), flags))
}

fn run(scratch: &Scratch, program: &Path, mode: &str) -> Finished {
    let (mode, threads) = if mode == "shared" { ("heap", mode) } else { (mode, "isolated") };
    let mut run = scratch.nvthreads(["run", "--store", "store", "--persist", mode]);
    run.args(["--threads", threads, "--"]).env("TEST_THREADS", threads);
    run.arg(program).env("TEST_MODE", mode).start().within(Duration::from_secs(90)).finish()
}

/// Runs a program plainly, where it must pass its own checks, and then in `mode`.
fn both_ways(scratch: &Scratch, name: &str, mode: &str) -> (Finished, Finished) {
    let program = build(scratch, name);
    let plain = scratch.command(&program).finish();
    assert!(plain.stderr.is_empty() && plain.status.success() != ends_badly(name), "{plain}");
    (plain, run(scratch, &program, mode))
}

fn ends_badly(name: &str) -> bool {
    name.starts_with("end_by_") || name == "exec"
}

fn assert_same(scratch: &Scratch, plain: &Finished, under: &Finished) {
    use std::os::unix::process::ExitStatusExt;
    let end = |done: &Finished| (done.status.code(), done.status.signal());
    assert!(
        end(plain) == end(under) && plain.stdout == under.stdout,
        "{under}\nbut plain: {plain}"
    );
    // Only the library makes a store, so this also shows that it was at work.
    scratch.nvthreads(["check", "store"]).finish().success();
}

fn same(name: &str, mode: &str) {
    if name == "sparse_gigabyte" && !harness::is_thorough() {
        return;
    }
    let scratch = Scratch::unprivileged();
    let (plain, under) = both_ways(&scratch, name, mode);
    assert_same(&scratch, &plain, &under);
}

/// For what a mode may be unable to run: the right result, or a stop that names a mode that works.
fn same_or_stopped(name: &str, mode: &str) {
    let scratch = Scratch::unprivileged();
    let (plain, under) = both_ways(&scratch, name, mode);
    match under.status.code() {
        Some(125) => drop(under.says("--persist")),
        _ => assert_same(&scratch, &plain, &under),
    }
}

/// For a race, whose program prints the address: the stop must name it, and give advice.
fn stopped_at_address(name: &str, mode: &str) {
    let scratch = Scratch::unprivileged();
    let done = run(&scratch, &build(&scratch, name), mode);
    let address = done.text();
    done.exits(125).says(address.trim()).says("lock").says("--threads shared");
    scratch.nvthreads(["check", "store"]).finish().success();
}

/// For a race, whose output may vary.
fn runs(name: &str, mode: &str) {
    let scratch = Scratch::unprivileged();
    run(&scratch, &build(&scratch, name), mode).success();
}

#[test]
fn what_the_engine_cannot_give_is_refused() {
    let scratch = Scratch::unprivileged();
    let done = run(&scratch, &build(&scratch, "refused_calls"), "named").success();
    done.says("lock all memory").says("filter for all threads").says("refused an exec");
}

#[test]
fn groups_that_root_has_set_outlive_an_exec() {
    if !rustix::process::geteuid().is_root() {
        return harness::skip("only root can set its groups");
    }
    let scratch = Scratch::new();
    let (plain, under) = both_ways(&scratch, "exec_keeps", "named");
    assert_same(&scratch, &plain, &under);
}

/// What has broken other systems that save a process, while commits come fast.
#[test]
fn the_process_mode_takes_the_hard_ones_too() {
    let names = "cond_old_version dlopen signal_all_handled signal_all_blocked fork spawn \
                 close_descriptors own_allocator";
    for name in names.split(' ') {
        let scratch = Scratch::unprivileged();
        let program = build(&scratch, name);
        let mut run = scratch.nvthreads(["run", "--store", "store", "--sync", "10ms", "--"]);
        let (under, plain) = (run.arg(&program).finish(), scratch.command(&program).finish());
        assert_same(&scratch, &plain.success(), &under);
    }
}

macro_rules! programs {
    ($(named: $named:ident, heap: $heap:ident, shared: $shared:ident => [$($name:ident)*])*) => {$($(
        mod $name {
            #[test]
            fn named() {
                super::$named(stringify!($name), "named");
            }

            #[test]
            fn heap() {
                super::$heap(stringify!($name), "heap");
            }

            #[test]
            fn shared() {
                super::$shared(stringify!($name), "shared");
            }
        }
    )*)*};
}

programs! {
    named: same, heap: same, shared: same => [
        mutex_counter mutex_types mutex_many mutex_heavy mutex_robust mutex_process_shared
        cond_queue cond_timed cond_old_version
        rwlock barrier spinlock semaphore semaphore_in_handler once
        create_join detach threads_create_threads thousand_threads cancel thread_specific
        end_main_first end_by_return end_by_exit end_by_fault end_by_abort end_by_sigpipe
        signal_thread signal_process signal_wait signal_all_handled signal_all_blocked
        signal_interrupts signal_discarded segv_handler
        getpid own_process fork fork_advice spawn wait_for_child exec exec_keeps
        dlopen deep_plugin locale mmap_file mmap_private mmap_anonymous many_mappings
        fcntl_locks timers timer_thread process_state cpu_time
        system_calls close_descriptors sparse_gigabyte stdio
        malloc_family malloc_across_threads
        c11_threads openmp cxx_threads cxx_exceptions cxx_shared_mutex cxx_thread_local
        cxx_static_local long_transfers set_identity thread_names phases
    ]
    named: same, heap: same_or_stopped, shared: same => [coroutine thread_own_stack race_on_shared_ptr future]
    named: same, heap: same_or_stopped, shared: same_or_stopped => [own_allocator]
    named: same_or_stopped, heap: same_or_stopped, shared: same => [race_on_an_atomic]
    named: stopped_at_address, heap: stopped_at_address, shared: runs => [race_on_a_byte]
}
