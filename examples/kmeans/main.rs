//! k-means that continues from its last iteration after a crash.
//!
//!     cargo run --release --example kmeans POINTS K
//!
//! It prints each cluster's size and centre. Only the centres and [`Progress`] are persistent: the
//! points are read again, and each iteration is one critical section.

#![forbid(unsafe_code)]

mod points;

use anyhow::{Context, Result, bail, ensure};
use nvthreads::{Mutex, Runtime, Stored, thread};

use points::Points;

const THREADS: usize = 4;
const MOST_ITERATIONS: u64 = 1000;

#[derive(Stored)]
#[repr(C)]
struct Progress {
    /// A hash of the points and k, or 0 between runs.
    input: u64,
    iterations: u64,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, path, k] = &arguments[..] else { bail!("usage: kmeans POINTS K") };
    let points = points::read(path)?;
    let count = points.values.len() / points.dimensions;
    let k = k.parse().ok().filter(|k| (1..=count).contains(k));
    let k = k.with_context(|| format!("K must be from 1 to {count}"))?;
    eprintln!("{count} points of {} dimensions", points.dimensions);
    Ok(Runtime::builder().run(|runtime| Ok(cluster(runtime, &points, k)?))?)
}

fn cluster(runtime: &Runtime, points: &Points, k: usize) -> Result<()> {
    let (dimensions, input) = (points.dimensions, input_hash(points, k));
    let progress = runtime.root::<Mutex<Progress>>("progress")?;
    let advice = "the store holds an unfinished run on other input: use nvthreads run --fresh";
    ensure!([0, input].contains(&progress.lock().input), advice);
    let length = k * dimensions;
    let centres = runtime.root_slice::<Mutex<[f64]>>(&format!("{length} coordinates"), length)?;
    {
        let (mut progress, mut centres) = (progress.lock(), centres.lock());
        if progress.input == input {
            eprintln!("continuing after iteration {}", progress.iterations);
        } else {
            *progress = Progress { input, iterations: 0 };
            let count = points.values.len() / dimensions;
            for (cluster, centre) in centres.chunks_mut(dimensions).enumerate() {
                let first = cluster * count / k * dimensions;
                centre.copy_from_slice(&points.values[first..first + dimensions]);
            }
        }
    }

    let (last, sums) = loop {
        let old = centres.lock().to_vec();
        let sums = sum_clusters(points, &old);
        let new = means(&sums, &old, dimensions);
        if new == old {
            break (old, sums);
        }
        // A crash leaves the centres and their count of iterations both old, or both new.
        let mut progress = progress.lock();
        if progress.iterations == MOST_ITERATIONS {
            eprintln!("stopped before the centres came to rest");
            break (old, sums);
        }
        centres.lock().copy_from_slice(&new);
        progress.iterations += 1;
        let iterations = progress.iterations;
        drop(progress);
        eprintln!("iteration {iterations}");
    };
    for (centre, sum) in last.chunks(dimensions).zip(sums.chunks(dimensions + 1)) {
        let coordinates: Vec<_> = centre.iter().map(|value| format!("{value:.6}")).collect();
        println!("{} {}", sum[dimensions], coordinates.join(" "));
    }
    progress.lock().input = 0;
    Ok(())
}

/// For each cluster, its coordinate sums and then its count. The threads' shares are added up in a
/// fixed order, so that every run rounds alike.
fn sum_clusters(points: &Points, centres: &[f64]) -> Vec<f64> {
    let dimensions = points.dimensions;
    let count = points.values.len() / dimensions;
    let zeros = vec![0.0; centres.len() / dimensions * (dimensions + 1)];
    let sum_share = |share: usize| {
        let (from, to) = (count * share / THREADS, count * (share + 1) / THREADS);
        let mut sums = zeros.clone();
        for point in points.values[from * dimensions..to * dimensions].chunks(dimensions) {
            let sum = &mut sums[nearest(point, centres) * (dimensions + 1)..];
            sum.iter_mut().zip(point.iter().chain([&1.0])).for_each(|(sum, value)| *sum += value);
        }
        sums
    };
    thread::scope(|scope| {
        let shares: Vec<_> = (0..THREADS).map(|at| scope.spawn(move || sum_share(at))).collect();
        shares.into_iter().fold(zeros.clone(), |total, share| {
            let share = share.join().expect("a thread panicked");
            total.iter().zip(share).map(|(total, part)| total + part).collect()
        })
    })
}

fn nearest(point: &[f64], centres: &[f64]) -> usize {
    let distance = |centre: &[f64]| point.iter().zip(centre).map(|(a, b)| (a - b) * (a - b)).sum();
    let distances = centres.chunks(point.len()).map(distance).enumerate();
    distances.min_by(|a, b| f64::total_cmp(&a.1, &b.1)).map_or(0, |(cluster, _)| cluster)
}

/// The new centres. That of an empty cluster stays where it is.
fn means(sums: &[f64], old: &[f64], dimensions: usize) -> Vec<f64> {
    let mut new = old.to_vec();
    for (centre, sum) in new.chunks_mut(dimensions).zip(sums.chunks(dimensions + 1)) {
        if sum[dimensions] > 0.0 {
            centre.iter_mut().zip(sum).for_each(|(value, total)| *value = total / sum[dimensions]);
        }
    }
    new
}

fn input_hash(points: &Points, k: usize) -> u64 {
    let shape = [k as u64, points.dimensions as u64];
    let mut hash = pmo::checksum::Stream::default();
    for word in points.values.iter().map(|value| value.to_bits()).chain(shape) {
        hash.update(&word.to_le_bytes());
    }
    hash.digest().max(1)
}
