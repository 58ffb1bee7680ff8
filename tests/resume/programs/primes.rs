//! Threads count primes and report through a channel; each count replaces a file atomically.

use std::sync::mpsc;
use std::{fs, thread};

fn main() {
    let blocks: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let spawn = |first: u64| {
        let (report, counts) = mpsc::sync_channel(2);
        thread::spawn(move || {
            let is_prime = |n: &u64| (2..).take_while(|d| d * d <= *n).all(|d| n % d != 0);
            for block in (first..blocks).step_by(2) {
                report.send((block * 20_000..(block + 1) * 20_000).filter(is_prime).count()).unwrap();
            }
        });
        counts
    };
    let workers = [spawn(0), spawn(1)];
    fs::write("total", "0").unwrap();
    for block in 0..blocks {
        let before: usize = fs::read_to_string("total").unwrap().parse().unwrap();
        let total = before + workers[block as usize % 2].recv().unwrap();
        fs::write("total.new", total.to_string()).unwrap();
        fs::rename("total.new", "total").unwrap();
        println!("{total}");
    }
}
