//! The `nvthreads` command. Each subcommand is a module of its name, with an `Args` and a `main`.
//!
//! | Module | Its job |
//! |---|---|
//! | `carried` | The library and headers inside this binary, and a place to load the library from. |
//! | `failure` | Messages and exit statuses. |
//! | `process` | All that reaches the `process` mode. |
//! | `progress` | Showing how far a long job has come. |
//! | `sigpipe` | Handing the caller's SIGPIPE setting on to the program. |
//! | `stored` | Reading the heap of a store. |

mod carried;
mod check;
mod crashtest;
mod doctor;
mod export;
mod failure;
mod inspect;
mod install;
mod pool;
mod process;
mod progress;
mod recover;
mod run;
mod sigpipe;
mod stored;

use std::process::ExitCode;

use clap::Parser;

/// Lets threaded programs survive crashes
#[derive(Parser)]
#[command(name = "nvthreads", version)]
enum Subcommand {
    /// Run a program so that its memory survives a crash
    Run(run::Args),
    /// Show a store's state, named objects, commits and sizes
    Inspect(inspect::Args),
    /// Write one named object's committed bytes to stdout
    Export(export::Args),
    /// Verify every checksum and the heap; changes nothing
    Check(check::Args),
    /// Replay the log, and bring each --file to its last commit
    Recover(recover::Args),
    /// Crash a program again and again, and verify what it recovers
    Crashtest(crashtest::Args),
    /// Make, list, check and delete pools
    Pool(pool::Args),
    /// Show what this machine offers, and which back ends that selects
    Doctor(doctor::Args),
    /// Install the command, the library, its headers and a pkg-config file
    Install(install::Args),
}

fn main() -> ExitCode {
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
    let outcome = match subcommand {
        Subcommand::Run(args) => run::main(args),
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
