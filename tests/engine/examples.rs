//! The examples do what their comments say.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::harness::{self, Finished, Scratch, Watched, compile_linked, wait_until};

fn c_kmeans() -> PathBuf {
    compile_linked("examples/kmeans/kmeans.c", &["-O2"])
}

/// A whole `cargo test` builds the examples too.
fn rust_kmeans() -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_BIN_EXE_nvthreads")).with_file_name("examples/kmeans");
    if !path.exists() {
        harness::skip("the example is not built: cargo build --example kmeans");
    }
    path.exists().then_some(path)
}

fn iterations(done: &Finished) -> Vec<u32> {
    done.stderr.lines().filter_map(|line| line.strip_prefix("iteration ")?.parse().ok()).collect()
}

fn continues_after_a_kill(kmeans: &Path, count: u32) {
    let scratch = Scratch::unprivileged();
    let kmeans = scratch.adopt(kmeans);
    let (mut points, mut random) = (String::new(), fastrand::Rng::with_seed(1));
    for _ in 0..count {
        writeln!(points, "{:.4},{:.4},{:.4}", random.f64(), random.f64(), random.f64()).unwrap();
    }
    scratch.write("points.csv", points);
    let run_with = |option: Option<&str>, k: &str| {
        let mut run = scratch.nvthreads(["run", "--sync", "always"]);
        run.args(option).arg("--").arg(&kmeans).args(["points.csv", k]).start()
    };
    let run = |k: &str| run_with(None, k);
    let whole = run("40").finish().success();
    let half = iterations(&whole).len() / 2;
    assert!(half > 30, "{whole}");

    let kill_half_way = |_| {
        let running = run_with(Some("--fresh"), "40");
        wait_until("half way", || running.errors().contains(&format!("iteration {half}\n")));
        *iterations(&running.kill()).last().unwrap()
    };
    // If this thread is held up, the kill comes too late.
    let last = (0..100).map(kill_half_way).find(|&last| last as usize + 3 < 2 * half).unwrap();
    run("41").finish().exits(1).says("other input");
    let rest = run("40").finish().success().says("continuing after iteration");
    // The kill may have come between a commit and its line.
    assert!((last + 1..=last + 2).contains(&iterations(&rest)[0]), "{rest}");
    assert_eq!(iterations(&rest).last(), iterations(&whole).last());
    assert_eq!(rest.text(), whole.text());
}

fn reads_points_as_people_save_them(kmeans: &Path) {
    let scratch = Scratch::new();
    let cluster = |text: &str| {
        scratch.write("points", text);
        scratch.command(kmeans).args(["points", "2"]).finish()
    };
    for text in [
        "1,2.5\n2,3.5\n-10,20\n-12,21\n",
        "\u{feff}1,2.5\r\n2,3.5\r\n\r\n-10,20\r\n-12,21",
        "Survey of May\r\rx;y;\r1;2,5;\r2;3,5;\r-10;20;\r-12;21;\r;;\r",
        "# made by a script\n  1.0e0   2.5\n  +2  3.5\n# the far ones\n-10 20\n-12 21\n",
        "name\tx\ty\nZoë\t1\t2.5\nb c\t2\t3.5\n\t-10\t20\nd\t-12\t21\n",
        "\"1\", \"2.5\",\"a; b\"\n\"2\",\"3.5\",\"c, d\"\n-10,20,e\n-12,21,f\n",
    ] {
        let expected = "2 1.500000 3.000000\n2 -11.000000 20.500000\n";
        assert_eq!(cluster(text).success().text(), expected, "{text:?}");
    }
    for (text, cause) in [
        ("1,2\n3\n", "points:2: column 2"),
        ("1,2\nNaN,4\n", "points:2: column 1"),
        ("1,2\n#DIV/0!,4\n", "points:2: column 1"),
        ("1;2,500\n3;4,250\n", "thousands"),
        ("1;1 200,5\n", "1 200,5"),
        ("1\0,\x002\0", "UTF-8"),
        ("x,y\n", "no points"),
        ("", "no points"),
    ] {
        cluster(text).exits(1).says(cause);
    }
}

#[test]
fn kmeans_in_c_continues_after_a_kill() {
    continues_after_a_kill(&c_kmeans(), 40_000);
}

#[test]
fn kmeans_in_c_reads_points_as_people_save_them() {
    reads_points_as_people_save_them(&c_kmeans());
}

#[test]
fn kmeans_in_rust_continues_after_a_kill() {
    // It is not optimized, and so needs fewer points to last.
    rust_kmeans().inspect(|kmeans| continues_after_a_kill(kmeans, 8000));
}

#[test]
fn kmeans_in_rust_reads_points_as_people_save_them() {
    rust_kmeans().inspect(|kmeans| reads_points_as_people_save_them(kmeans));
}

#[test]
fn a_standard_container_persists() {
    let scratch = Scratch::unprivileged();
    scratch.adopt(&compile_linked("examples/words.cc", &[]));
    scratch.write("a", "to be or not to be");
    scratch.write("b", "être or not être\r\nor");
    let count = |files: &[&str]| {
        scratch.nvthreads(["run", "--persist", "heap", "./words"]).args(files).finish().success()
    };
    let mut direct = scratch.command("./words");
    direct.env("NVTHREADS_STORE", "named").finish().exits(2).says("--persist heap");
    assert!(count(&["a"]).text().starts_with("4 different words in 1 files\n2 to\n"));
    assert!(
        count(&["b", "./a"]).text().starts_with("5 different words in 2 files\n3 or\n2 être\n")
    );
    let report = scratch.nvthreads(["check", ".nvthreads/words"]).finish().success();
    assert!(report.text().ends_with(".nvthreads/words: sound\n"));
}
