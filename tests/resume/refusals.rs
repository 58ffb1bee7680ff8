//! What could give a wrong result is refused by name, and nothing is touched.

use std::fs;
use std::os::unix::fs::FileExt;

use crate::harness::Watched;
use crate::harness::corpus::lines;
use crate::job::Job;

/// It has read and closed `header`, has `in` open, and has `libm.so.6` mapped.
fn crashed() -> Job {
    let job = Job::of_c("copier", &["-Wl,--no-as-needed", "-lm"], &["header"]);
    let job = job.in_shell(r#"LD_LIBRARY_PATH=. exec "$@" < in >> out"#);
    let library =
        std::process::Command::new("cc").arg("-print-file-name=libm.so.6").finish().text();
    job.scratch.adopt(library.trim().as_ref());
    job.scratch.write("header", "0\n");
    job.scratch.write("in", lines(3000));
    job.crash();
    job
}

/// Leaves the length and the time as they were.
fn flip(job: &Job, name: &str, offset: u64) {
    let file = fs::File::options().read(true).write(true).open(job.scratch.path(name)).unwrap();
    let (modified, mut byte) = (file.metadata().unwrap().modified().unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn a_changed_binary_library_input_or_output() {
    let job = crashed();
    for (name, offset) in
        [("copier", 3000), ("libm.so.6", 3000), ("header", 0), ("in", 9000), ("out", 10)]
    {
        flip(&job, name, offset);
        let before = job.files();
        job.command()
            .finish()
            .exits(125)
            .says(&format!("/{name} has changed since the last commit"));
        assert_eq!(job.files(), before);
        flip(&job, name, offset);
    }
    fs::rename(job.scratch.path("header"), job.scratch.path("aside")).unwrap();
    job.command().finish().exits(125).says("/header, which the program used, cannot be opened");
    fs::rename(job.scratch.path("aside"), job.scratch.path("header")).unwrap();
    job.resume();
    assert_eq!(job.text("out"), format!("0\n{}", lines(3000)));
}

#[test]
fn a_damaged_store() {
    let job = crashed();
    let check = || job.scratch.nvthreads(["check", "store"]).finish();
    check().success();
    for name in ["store/pages", "store/table.0", "store/state.command", "store/state"] {
        let intact = job.scratch.read(name);
        let refused = || {
            check().exits(1).says(name);
            job.command().finish().exits(125).says(name);
            job.scratch.write(name, &intact);
        };
        job.scratch.write(name, &intact[..intact.len() / 2]);
        refused();
        fs::remove_file(job.scratch.path(name)).unwrap();
        refused();
        // With its spare, a file of one page would be mended.
        let _ = fs::remove_file(job.scratch.path(format!("{name}.spare")));
        let mut flipped = intact.clone();
        flipped.iter_mut().step_by(4096).for_each(|byte| *byte ^= 1);
        job.scratch.write(name, flipped);
        refused();
    }
    job.resume();
    assert_eq!(job.text("out"), format!("0\n{}", lines(3000)));
}

#[test]
fn a_bad_sector_in_each_file_of_a_store_is_mended() {
    let job = crashed();
    for name in [
        "identity",
        "state",
        "state.command",
        "table.0",
        "table.1",
        "pages",
        "journal.0",
        "journal.1",
    ] {
        let file =
            fs::File::options().write(true).open(job.scratch.path("store").join(name)).unwrap();
        file.write_all_at(&vec![0; file.metadata().unwrap().len().min(512) as usize], 0).unwrap();
    }
    if pmo::storage::is_tmpfs(&fs::File::open(job.scratch.dir()).unwrap()) {
        return crate::harness::skip("the temporary directory is on tmpfs, which has no sectors");
    }
    job.scratch
        .nvthreads(["check", "store"])
        .finish()
        .exits(1)
        .says("`nvthreads recover` mends it");
    job.command()
        .finish()
        .success()
        .says("store/state.command: a damaged part was rebuilt")
        .says("resuming");
    assert_eq!(job.text("out"), format!("0\n{}", lines(3000)));
}

#[test]
fn recover_names_lost_memory_and_still_rolls_files_back() {
    let job = crashed();
    fs::remove_file(job.scratch.path("store/pages.spare")).unwrap();
    let mut pages = job.scratch.read("store/pages");
    // Only the stack has the environment as the kernel wrote it.
    let marker = b"\0LD_LIBRARY_PATH=.\0";
    let places = Vec::from_iter((0..pages.len()).filter(|&at| pages[at..].starts_with(marker)));
    places.into_iter().for_each(|at| pages[at] = 1);
    job.scratch.write("store/pages", pages);
    let recovered = job.scratch.nvthreads(["recover", "store"]).finish().exits(1);
    recovered.says("lost the page at 0x").says("(copier)").says("Its files are back");
}

#[test]
fn another_command_line_unless_fresh() {
    let mut job = crashed();
    job.words[1] = "in".into();
    job.command().finish().exits(125).says("`./copier header`, not `./copier in`");
    job.options.push("--fresh");
    assert!(!job.command().finish().success().stderr.contains("resuming"));
}

#[test]
fn a_store_in_use() {
    let job = Job::of_c("kernel", &[], &[]);
    let running = job.command().start();
    running.wait_for_error("at the commit point");
    job.command().finish().exits(125).says("in use by process");
    assert_eq!(job.scratch.inspect("store")["state"], "running");
}

#[test]
fn a_lock_that_another_process_has_taken() {
    let job = Job::of_c("kernel", &[], &[]);
    job.crash();
    let holder = fs::File::open(job.scratch.path("locked")).unwrap();
    holder.lock().unwrap();
    job.command().finish().exits(125).says("another process has locked");
    holder.unlock().unwrap();
    job.resume();
}

#[test]
fn sync_always() {
    Job::new(&["true"]).every("always").command().finish().exits(125).says("give a duration");
}

#[test]
fn but_not_an_input_that_was_closed_and_changed_before_the_commit() {
    let job =
        Job::new(&["bash", "-c", "read < input; echo started >&2; until [ -e again ]; do :; done"]);
    let job = job.every("20ms");
    job.scratch.write("input", "first\n");
    let running = job.command().start();
    running.wait_for_error("started");
    job.scratch.write("input", "second\n");
    job.await_commits(&running, 2);
    running.kill();
    job.scratch.write("again", "");
    job.resume();
}
