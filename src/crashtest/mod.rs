//! `nvthreads crashtest`: crashes a program again and again, and has the user's command judge what
//! each crash left.
//!
//! In `heap` and `named`, each run starts on the store that the previous crash left, so the
//! program's own recovery code is tested too. In `process`, each run is resumed to its end.
//! A program that has only pools or spaces is run as it is, with no store.

mod child;
mod pools;
mod rig;

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nvthreads::options::parse_duration;

use self::rig::{Outcome, Rig};
use crate::run;

#[derive(clap::Args)]
pub struct Args {
    /// How many crashes
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Chooses the moments of the kills and the damage of the power cuts [default: at random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also drop and tear the writes that were not yet synced
    #[arg(long)]
    power_cut: bool,
    /// The program uses pools or spaces, although its file does not show it, as with a script
    #[arg(long)]
    pools: bool,
    /// A shell command that exits 0 if the recovered data is right
    #[arg(long, value_name = "COMMAND")]
    verify: OsString,
    /// Kill each run within this time of its start
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = parse_duration)]
    kill_within: Duration,
    /// Take a verification that lasts longer than this for a failure
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    run: run::Args,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let mut rig = Rig::new(&args)?;
    let mut random = fastrand::Rng::with_seed(seed);
    let bar = crate::progress::bar("surviving crashes");
    let (mut crashes, mut early, mut finished) = (0, 0, 0);
    let mut window = args.kill_within;
    while crashes < args.runs {
        bar(crashes, args.runs);
        let delay = window.mul_f64(random.f64());
        match rig.run(delay, random.u64(..)) {
            Ok(Outcome::Finished(took)) => {
                finished += 1;
                window = took.max(window / 2).min(window);
                continue;
            }
            Ok(Outcome::NothingCommitted) => early += 1,
            Ok(Outcome::Survived) => {}
            Err(error) => {
                drop(bar);
                eprintln!("nvthreads: run {} of seed {seed} failed: {error:#}", crashes + 1);
                rig.kept().iter().for_each(|line| eprintln!("{line}"));
                eprintln!("Threads may interleave otherwise next time. To repeat the test:");
                eprintln!("  {}", repetition(&args, seed, rig.began_empty())?);
                return Ok(ExitCode::FAILURE);
            }
        }
        crashes += 1;
        window = window.mul_f64(1.1).min(args.kill_within);
    }
    drop(bar);
    rig.tidy()?;
    ensure!(
        early < crashes || finished > 0,
        "nothing was tested: every kill came before the first commit. Raise --kill-within"
    );
    let kind = if args.power_cut { "power cuts" } else { "kills" };
    println!(
        "passed {crashes} {kind} with seed {seed}: {early} came before the first commit, \
         and {finished} other runs ended by themselves"
    );
    Ok(ExitCode::SUCCESS)
}

/// This command line, with what it takes to run the same test again.
fn repetition(args: &Args, seed: u64, began_empty: bool) -> Result<String> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if args.seed.is_none() {
        words.splice(2..2, ["--seed".into(), seed.to_string().into()]);
    }
    if began_empty && args.run.store.is_some() && !args.run.fresh {
        words.insert(2, "--fresh".into());
    }
    let words: Vec<_> = words.iter().map(|word| OsStr::to_string_lossy(word)).collect();
    shlex::try_join(words.iter().map(|word| &**word)).context("cannot quote the command line")
}
