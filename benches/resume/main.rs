//! What `process` costs. It takes about 40 minutes, with the files and stores under `TMPDIR`.
//!
//! To run only some parts, name them: `computing`, `files` or one of their jobs, `wear`, `memory`,
//! `pauses` or `trees`. With `tenfold`, the jobs are ten times as long.

#[path = "../../tests/harness/mod.rs"]
mod harness;
mod jobs;
mod pauses;
#[path = "../rounds/mod.rs"]
mod rounds;
mod trees;

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

use harness::{Running, Scratch, Watched, compile, wait_until};
use nvthreads::resume::{Report, inspect};
use pmo::storage::{Disk, Storage};
use rustix::fs::{Advice, fadvise};
use rustix::process::Signal;

const ROUNDS: usize = 3;
const GIB: usize = 1 << 30;

fn main() {
    let mut words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let scale = if words.iter().any(|word| word == "tenfold") { 10.0 } else { 1.0 };
    words.retain(|word| word != "tenfold");
    let is_wanted = |part: &str| words.is_empty() || words.iter().any(|word| word == part);
    jobs::main(&is_wanted, scale);
    if is_wanted("memory") {
        [1, 4].into_iter().for_each(one_process);
    }
    if is_wanted("pauses") {
        pauses::main();
    }
    if is_wanted("trees") {
        trees::main();
    }
}

fn one_process(gibibytes: usize) {
    let (scratch, program) = (Scratch::new(), compile("benches/resume/gibibyte.c", &[]));
    let (options, size) = (["run", "--store", "store", "--sync", "1s", "--"], gibibytes * GIB);
    let start = || scratch.nvthreads(options).arg(&program).arg(gibibytes.to_string()).start();
    let running = start();
    running.wait_for("round 0\n");
    await_commits(&scratch, 3);
    let (mut pauses, mut bytes, mut writes) = (Vec::new(), Vec::new(), Vec::new());
    for round in 1..=2 * ROUNDS + 1 {
        let before = written(&running);
        running.signal(Signal::ALARM);
        running.wait_for(&format!("round {round}\n"));
        await_commits(&scratch, 1);
        pauses.push(report(&scratch).last_pause.as_secs_f64() * 1e3);
        bytes.push((written(&running) - before) as f64 / (size / 100) as f64);
    }
    running.kill();
    let store = store_bytes(&scratch);
    let (pages, mut reads, mut resumes) = (scratch.path("store/pages"), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        writes.push(write_image(scratch.dir(), size));
        reads.push(read_image(&pages));
        uncache(&pages);
        let (began, running) = (Instant::now(), start());
        wait_until("it resumes", || running.errors().contains("resuming from"));
        resumes.push(began.elapsed().as_secs_f64() * 1e3);
        running.kill();
    }
    let [pause, write, bytes, read, resume] =
        [pauses, writes, bytes, reads, resumes].map(rounds::median);
    println!("{gibibytes} GiB with 1% dirtied");
    println!(
        "pause {pause:.1} ms, writing the image {write:.0} ms: 1/{:.0} (target 1/20)",
        write / pause
    );
    println!("bytes written: {bytes:.3} times the dirty ones (target 1.2)");
    println!(
        "resume {resume:.0} ms, reading the image {read:.0} ms: {:.2} times (target 2)",
        resume / read
    );
    println!("store: {:.3} times the memory (target 2.2)", store / size as f64);
}

/// The bytes that the kernel has been given to write to the disk, by its own count.
fn written(running: &Running) -> u64 {
    procfs::process::Process::new(running.pid().as_raw_pid()).unwrap().io().unwrap().write_bytes
}

/// By the quickest way: past the page cache, in large pieces. In milliseconds.
fn write_image(directory: &Path, size: usize) -> f64 {
    const PIECE: usize = 4 << 20;
    let (file, buffer) =
        (Disk::new(directory).unwrap().create("image").unwrap(), vec![1; 2 * PIECE]);
    let (piece, began) =
        (&buffer[buffer.as_ptr().align_offset(pmo::PAGE)..][..PIECE], Instant::now());
    (0..size).step_by(PIECE).for_each(|offset| file.write_bulk(offset as u64, piece).unwrap());
    file.sync().unwrap();
    began.elapsed().as_secs_f64() * 1e3
}

/// From the disk, into one small buffer. In milliseconds.
fn read_image(path: &Path) -> f64 {
    uncache(path);
    let (mut file, mut buffer, began) =
        (File::open(path).unwrap(), vec![0; 1 << 20], Instant::now());
    while file.read(&mut buffer).unwrap() > 0 {}
    began.elapsed().as_secs_f64() * 1e3
}

fn uncache(path: &Path) {
    let file = File::open(path).unwrap();
    file.sync_all().unwrap();
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
}

fn report(scratch: &Scratch) -> Report {
    inspect(&scratch.path("store")).unwrap()
}

fn await_commits(scratch: &Scratch, count: u64) {
    let commits = || inspect(&scratch.path("store")).map_or(0, |report| report.commits);
    let wanted = commits() + count;
    wait_until("it commits", || commits() >= wanted);
}

fn store_bytes(scratch: &Scratch) -> f64 {
    let size =
        |entry: std::io::Result<fs::DirEntry>| entry.unwrap().metadata().unwrap().blocks() * 512;
    fs::read_dir(scratch.path("store")).unwrap().map(size).sum::<u64>() as f64
}
