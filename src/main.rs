//! The `nvthreads` command. Each subcommand is a module of its name, with an `Args` and a `main`.
//!
//! | Module | Its job |
//! |---|---|
//! | `carried` | The library and headers inside this binary, and a place to load the library from. |
//! | `control` | The subcommands `commit` and `stop`. |
//! | `failure` | Messages and exit statuses. |
//! | `mirror` | The place that `--mirror` names, and the S3 client. |
//! | `process` | Running and inspecting in the `process` mode. |
//! | `sigpipe` | Handing the caller's SIGPIPE setting on to the program. |
//! | `standalone` | What a static build does without the machine's glibc. |
//! | `stored` | Reading the heap of a store. |

mod carried;
mod check;
mod control;
mod crashtest;
mod doctor;
mod export;
mod failure;
mod inspect;
mod install;
mod list;
mod mirror;
mod pool;
mod process;
mod recover;
mod rm;
mod run;
mod sigpipe;
mod standalone;
mod stored;

use std::process::ExitCode;

use clap::Parser;
use nvthreads::progress;

/// Lets threaded programs survive crashes
///
/// Start a program with `nvthreads run -- PROGRAM`. After a kill or a power cut, the same command in
/// the same directory continues from the last commit.
///
/// Every subcommand but run exits 1 when it fails, as for a damaged store, and 2 for a wrong command
/// line.
#[derive(Parser)]
#[command(name = "nvthreads", version)]
enum Subcommand {
    /// Run a program so that its memory survives a crash
    ///
    /// Stdin, stdout, signals and the exit status pass through. The status is 125 if nvthreads
    /// itself fails, 126 if the program cannot be executed, and 127 if it is not found. It is 75
    /// if the job was stopped.
    ///
    /// An option that is not given comes from its variable, if it has one: NVTHREADS_STORE,
    /// NVTHREADS_PERSIST, NVTHREADS_FILE, NVTHREADS_SYNC, NVTHREADS_COMMIT,
    /// NVTHREADS_PRIVATE_STACKS, NVTHREADS_PRIVATE_HEAPS, NVTHREADS_KEY, NVTHREADS_KEEP,
    /// NVTHREADS_ACCEPT, NVTHREADS_SUCCESS, NVTHREADS_STOP_AFTER, NVTHREADS_STOP_ON,
    /// NVTHREADS_MIRROR or NVTHREADS_MUST_COMMIT.
    Run(run::Args),
    /// Show the stores here: their state, last commit, size and command
    List(list::Args),
    /// Commit a running job now, and wait for the disk
    Commit(control::Args),
    /// Commit a running job, and end it without its noticing
    ///
    /// Its run exits 75, and the same command continues it. A job that cannot be committed runs on.
    Stop(control::Args),
    /// Delete stores that are not in use
    Rm(rm::Args),
    /// Show a store's state, named objects, commits and sizes
    Inspect(inspect::Args),
    /// Write one named object's committed bytes to stdout
    Export(export::Args),
    /// Verify every checksum and the heap; changes nothing
    Check(check::Args),
    /// Bring a job's files, or each --file, back to the last commit; repair a damaged store
    ///
    /// What cannot be rebuilt is named, and the status is then 1.
    Recover(recover::Args),
    /// Crash a program again and again, and verify what it recovers
    Crashtest(crashtest::Args),
    /// Make, list, check, repair and delete pools
    Pool(pool::Args),
    /// Show what this machine offers, and what to do about what it lacks
    Doctor(doctor::Args),
    /// Install the command, the C library, man pages and shell completions
    Install(install::Args),
}

fn main() -> ExitCode {
    standalone::use_own_services();
    // The lower statuses of `run` belong to the program.
    let running = std::env::args_os().nth(1).is_some_and(|word| word == "run");
    let subcommand = match Subcommand::try_parse() {
        Ok(subcommand) => subcommand,
        Err(usage) if running && usage.use_stderr() => {
            let _ = usage.print();
            return ExitCode::from(failure::RUN_FAILED);
        }
        Err(usage) => usage.exit(),
    };
    // These two start programs, and see to SIGPIPE themselves.
    if !matches!(subcommand, Subcommand::Run(_) | Subcommand::Crashtest(_)) {
        sigpipe::restore();
    }
    let outcome = match subcommand {
        Subcommand::Run(args) => run::main(args),
        Subcommand::List(args) => list::main(args),
        Subcommand::Commit(args) => control::commit(args),
        Subcommand::Stop(args) => control::stop(args),
        Subcommand::Rm(args) => rm::main(args),
        Subcommand::Inspect(args) => inspect::main(args),
        Subcommand::Export(args) => export::main(args),
        Subcommand::Check(args) => check::main(args),
        Subcommand::Recover(args) => recover::main(args),
        Subcommand::Crashtest(args) => crashtest::main(args),
        Subcommand::Pool(args) => pool::main(args),
        Subcommand::Doctor(args) => doctor::main(args),
        Subcommand::Install(args) => install::main(args),
    };
    outcome.unwrap_or_else(|error| {
        failure::report(&error, if running { failure::RUN_FAILED } else { 1 })
    })
}
