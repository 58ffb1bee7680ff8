//! Pools against libpmemobj, LMDB and redb, each as durable as it is by default. The systems take
//! turns in random order, and each figure is a median. `cargo bench --bench pools -- WORD` runs the groups named so.

#[path = "../../tests/harness/mod.rs"]
mod harness;
mod maps;
mod workloads;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use harness::compile_linked;

const DISK: (&str, &str) = ("disk", env!("CARGO_TARGET_TMPDIR"));
const TMPFS: (&str, &str) = ("tmpfs", "/dev/shm");

fn main() {
    let groups: [(&str, fn()); 11] = [
        ("commits", commits),
        ("maps", maps::maps),
        ("threads", maps::threads),
        ("workloads", workloads::workloads),
        ("follow", follow),
        ("kernels", kernels),
        ("attach", attach),
        ("guarded", guarded),
        ("guards", guards),
        ("pepper", pepper),
        ("spaces", spaces),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, group) in groups {
        if wanted.is_empty() || wanted.iter().any(|word| name.contains(word)) {
            println!("\n{name}");
            group();
        }
    }
}

/// The numbers that `program` prints when it runs in an empty directory under `place`.
fn run(program: &Path, arguments: [&str; 2], place: &str) -> Vec<f64> {
    run_in(program, &arguments, tempfile::tempdir_in(place).unwrap().path())
}

fn run_in(program: &Path, arguments: &[&str], directory: &Path) -> Vec<f64> {
    let mut command = Command::new(program);
    let done = command
        .args(arguments)
        .current_dir(directory)
        .env("PMO_HOME", directory)
        .env_remove("LD_LIBRARY_PATH")
        .output()
        .unwrap();
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout)
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect()
}

/// For each system, the median of each of its numbers.
fn medians<const N: usize>(
    rounds: usize,
    systems: [&str; N],
    measure: impl Fn(&str) -> Vec<f64>,
) -> [Vec<f64>; N] {
    let round = |_| {
        let (mut order, mut results) = (Vec::from_iter(0..N), systems.map(|_| Vec::new()));
        fastrand::shuffle(&mut order);
        order.into_iter().for_each(|system| results[system] = measure(systems[system]));
        results
    };
    let rounds: Vec<_> = (0..rounds).map(round).collect();
    std::array::from_fn(|system| {
        let median = |column: usize| {
            let mut values: Vec<f64> = rounds.iter().map(|round| round[system][column]).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        (0..rounds[0][system].len()).map(median).collect()
    })
}

fn have_rivals() -> bool {
    let have = ["/usr/include/libpmemobj.h", "/usr/include/lmdb.h"]
        .iter()
        .all(|header| Path::new(header).exists());
    if !have {
        harness::skip("libpmemobj-dev and liblmdb-dev are not installed");
    }
    have
}

fn commits() {
    if !have_rivals() {
        return;
    }
    let program =
        compile_linked("benches/pools/commits.c", &["-O2", "-lpmemobj", "-llmdb", "-rdynamic"]);
    for ((medium, place), count) in [(DISK, 2048), (TMPFS, 51_200)] {
        let systems = ["pool", "bare write", "PMDK", "pool map", "LMDB", "redb"];
        let results = medians(5, systems, |system| match system {
            "pool map" => vec![maps::map_commits(place, count, 1)],
            "redb" => vec![redb_commits(place, count)],
            _ => run(&program, [system, &count.to_string()], place),
        });
        // The first three overwrite a slot of an array, and the others update a B-tree.
        for (at, (system, result)) in systems.iter().zip(&results).enumerate() {
            let syncs = result.get(1).map_or(String::new(), |syncs| format!(", {syncs:.3} syncs"));
            let (micros, ratio) = (result[0], results[at / 3 * 3][0] / result[0]);
            println!("  {medium:5} {system:10} {micros:8.2} µs, the pool takes {ratio:.2}x{syncs}");
        }
    }
}

/// The work of commits.c.
fn redb_commits(place: &str, count: u64) -> f64 {
    let scratch = tempfile::tempdir_in(place).unwrap();
    let database = redb::Database::create(scratch.path().join("redb")).unwrap();
    let update = |record: u64, value: u8| {
        let tx = database.begin_write().unwrap();
        let table = redb::TableDefinition::<u64, &[u8; 64]>::new("records");
        tx.open_table(table).unwrap().insert(record, &[value; 64]).unwrap();
        tx.commit().unwrap();
    };
    (0..1100).for_each(|record| update(record % 1000, 1));
    let start = Instant::now();
    (0..count).for_each(|value| update(fastrand::u64(..1000), value as u8));
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

fn follow() {
    if !have_rivals() {
        return;
    }
    let program = compile_linked("benches/pools/follow.c", &["-O2", "-lpmemobj"]);
    for pools in ["1", "32"] {
        let [ours, theirs] =
            medians(5, ["pool", "PMDK"], |system| run(&program, [system, pools], TMPFS.1));
        for (column, how) in ["from an array", "along a list"].into_iter().enumerate() {
            let (ours, theirs) = (ours[column], theirs[column]);
            println!(
                "  {pools:>2} pools, {how:13} {ours:6.2} ns, PMDK {theirs:6.2} ns, {:.2}x",
                ours / theirs
            );
        }
    }
}

fn kernels() {
    let program = compile_linked("benches/pools/kernels.c", &["-O3"]);
    for kernel in ["lu", "convolution", "multiply"] {
        let [volatile, plain, encrypted] =
            medians(3, ["volatile", "plain", "encrypted"], |memory| {
                run(&program, [kernel, memory], TMPFS.1)
            });
        assert!(volatile[3] == plain[3] && plain[3] == encrypted[3], "the results differ");
        let share =
            |run: &[f64]| format!("{} psyncs, {:.1}% of the time", run[2], 100.0 * run[1] / run[0]);
        println!("  {kernel:11} volatile {:.2} s", volatile[0]);
        println!("    plain     {:.3}x volatile ({})", plain[0] / volatile[0], share(&plain));
        println!("    encrypted {:.3}x plain    ({})", encrypted[0] / plain[0], share(&encrypted));
    }
}

fn attach() {
    let program = compile_linked("benches/pools/attach.c", &["-O2"]);
    for (mebibytes, kind) in [(2, "plain"), (4090, "plain"), (1024, "encrypted")] {
        let times = run(&program, [&mebibytes.to_string(), kind], DISK.1);
        let rate = f64::from(mebibytes) * 1.048576 / times[0];
        println!(
            "  {mebibytes:4} MiB, {kind:9} verified {:7.2} ms ({rate:.1} GB/s); with PMO_NO_VERIFY {:.2} ms, for writing {:.2} ms",
            times[0], times[1], times[2]
        );
    }
}

/// Each side needs 8 GiB of memory, so they run one after the other.
fn guarded() {
    let program = compile_linked("benches/pools/guarded.c", &["-O2"]);
    let [ours, whole] =
        [["guarded", "20000"], ["whole", "2000"]].map(|how| run(&program, how, TMPFS.1));
    let structures = ["AVL tree", "red-black tree", "B+ tree", "list", "string swap"];
    for (index, structure) in structures.iter().enumerate() {
        let [(ours, open), (whole, whole_open)] =
            [&ours, &whole].map(|times| (times[index], times[structures.len() + index]));
        let (ratio, alone) = (whole / ours, (whole - whole_open) / (ours - open));
        println!(
            "  {structure:14} {ours:5.1} µs ({open:4.1} left open); re-protecting all {whole:4.0} µs, {ratio:.0}x; the protection alone {alone:.0}x"
        );
    }
}

fn guards() {
    let program = compile_linked("benches/pools/guards.c", &["-O2"]);
    for (nodes, operations) in [("1000", "2000000"), ("100000", "1000000"), ("1000000", "300000")] {
        let [times] = medians(3, [nodes], |nodes| {
            let times = run(&program, [nodes, operations], TMPFS.1);
            vec![times[0], times[1], times[1] / times[0]]
        });
        let [direct, guarded, ratio] = times[..] else { unreachable!() };
        println!(
            "  {nodes:>7} nodes: pmo_direct {direct:6.1} ns, pmo_guard {guarded:6.1} ns, {ratio:.3}x"
        );
    }
}

fn pepper() {
    let program = compile_linked("benches/pools/pepper.c", &["-O2", "-pthread"]);
    for (nodes, rates) in
        [("16", ["10", "100", "1000"]), ("1024", ["10", "30", "100"]), ("4096", ["10", "20", "30"])]
    {
        for rate in rates {
            let [slowdown, reached, pause] = run(&program, [rate, nodes], TMPFS.1)[..] else {
                unreachable!()
            };
            println!(
                "  {nodes:>5} nodes, {reached:4.0} of {rate:>4} a second: {slowdown:.3}x, pauses of {pause:.0} µs"
            );
        }
    }
}

fn spaces() {
    let program = compile_linked("benches/pools/spaces.c", &["-O3"]);
    let times = run(&program, ["gups", "-"], DISK.1);
    for (spaces, times) in ["new", "from an earlier run"].iter().zip(times.chunks(6)) {
        println!("  GUPS, spaces {spaces}");
        let steps = ["change windows", "and touch each page", "65,536 updates"];
        for (step, &[ours, mapped]) in steps.iter().zip(times.as_chunks().0) {
            let (ratio, ours, mapped) = (mapped / ours, ours * 1e6, mapped * 1e6);
            println!(
                "    {step:19} {ours:7.1} µs; unmapping and mapping {mapped:6.0} µs, {ratio:.1}x"
            );
        }
    }
    let times = run(&program, ["stream", "-"], DISK.1);
    for (kernel, [ours, plain]) in ["copy", "scale", "add", "triad"].iter().zip(times.as_chunks().0)
    {
        println!("  STREAM {kernel:5} {:5.1} ms, {:.3}x ordinary memory", ours * 1e3, ours / plain);
    }
}
