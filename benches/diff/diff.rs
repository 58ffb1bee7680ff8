//! The diff of one page against its twin, beside a copy of the same page.

use std::hint::black_box;

use criterion::Criterion;
use pmo::PAGE;
use pmo::diff::{MAX_RECORD, Page, Path};

#[derive(Clone)]
#[repr(align(4096))]
struct Aligned(Page);

fn main() {
    let (mut criterion, path) = (Criterion::default().configure_from_args(), Path::best());
    // Pages that fit the processor's caches, and pages that do not.
    for count in [1000, 64_000] {
        let mut group = criterion.benchmark_group(format!("{count} pages, {}", path.name()));
        let (mut random, mut twins) =
            (fastrand::Rng::with_seed(1), vec![Aligned([0; PAGE]); count]);
        twins.iter_mut().for_each(|page| random.fill(&mut page.0));
        let (mut pages, mut turns) = (twins.clone(), (0..count).cycle());
        let mut next = || turns.next().expect("it goes round");
        group.bench_function("memcpy", |timer| {
            timer.iter(|| {
                let at = next();
                black_box(&mut pages[at].0).copy_from_slice(&twins[at].0);
            })
        });
        for percent in [0, 5, 100] {
            let (length, mut record) = (PAGE * percent / 100, [0; MAX_RECORD]);
            for page in &mut pages {
                let start = random.usize(..=PAGE - length);
                random.fill(&mut page.0[start..start + length]);
            }
            group.bench_function(format!("diff, {percent}% changed"), |timer| {
                timer.iter(|| {
                    let at = next();
                    black_box(path.encode(at as u64, &twins[at].0, &pages[at].0, &mut record));
                })
            });
        }
        group.finish();
    }
    criterion.final_summary();
}
