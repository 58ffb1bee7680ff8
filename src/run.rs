//! `nvthreads run`: chooses the mode and starts the program in it.
//!
//! In `heap` and `named` the command becomes the program, by exec. The library's constructor then
//! makes that process the supervisor, so signals and the exit status need no forwarding here.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use clap::ValueHint;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use nvthreads::options::{
    self, BadOption, Commit, Options, Persist, Privacy, Signals, Span, Statuses, SyncPolicy,
    Threads,
};
use nvthreads::program::{Program, Runtime};

use crate::failure::CannotExecute;
use crate::{carried, process, sigpipe};

const MODES: &[(&str, &str)] = &[
    ("process", "Everything: the same command again continues from the last commit"),
    ("heap", "Whatever malloc or new made and a named object reaches"),
    ("named", "Objects from nvmalloc, and each --file"),
];
const COMMITS: &[(&str, &str)] = &[
    ("locks", "Each outermost unlock, and the other calls by which threads synchronize"),
    ("lazy", "The same, but locks that no other thread wants cost less, and promise less"),
    ("explicit", "Only nvcheckpoint and a clean exit"),
];

const THREADS: &[(&str, &str)] = &[
    (
        "isolated",
        "Each has its own copy of persistent memory, and all that it stores commits whole",
    ),
    ("shared", "Ordinary threads, so atomics work; only what is stored under locks commits whole"),
];

/// Parses one of `words`, which the help explains and shells complete.
fn one_of<T>(words: &'static [(&str, &str)]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = BadOption> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words.iter().map(|&(word, help)| PossibleValue::new(word).help(help)))
        .try_map(|word| word.parse())
}

#[derive(Clone, clap::Args)]
#[group(id = "run")]
pub struct Args {
    /// The store's directory [default: .nvthreads/<program name>]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub store: Option<PathBuf>,
    /// What survives a crash [default: named for a linked program or with --file, else process]
    #[arg(long, value_name = "MODE", ignore_case = true, value_parser = one_of::<Persist>(MODES))]
    pub persist: Option<Persist>,
    /// A file that the program maps shared, to be changed only by whole critical sections
    #[arg(long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// How much finished work a crash may lose [default: 100ms; for process, 1s or more]
    #[arg(long, value_name = "always|DURATION")]
    pub sync: Option<SyncPolicy>,
    /// What commits, in heap and named [default: locks]
    #[arg(long, value_name = "WHEN", ignore_case = true, value_parser = one_of::<Commit>(COMMITS))]
    pub commit: Option<Commit>,
    /// How threads see persistent memory, in heap and named [default: isolated]
    #[arg(long, value_name = "KIND", ignore_case = true, value_parser = one_of::<Threads>(THREADS))]
    pub threads: Option<Threads>,
    /// Keep each thread out of the others' stacks; with =report, only list who would be kept out
    #[arg(long, value_name = "enforce|report", num_args = 0..=1, require_equals = true, default_missing_value = "enforce")]
    pub private_stacks: Option<Privacy>,
    /// Keep each thread out of what other threads but the first got from malloc; also with =report
    #[arg(long, value_name = "enforce|report", num_args = 0..=1, require_equals = true, default_missing_value = "enforce")]
    pub private_heaps: Option<Privacy>,
    /// Discard the store first, and what the mirror holds
    #[arg(long)]
    pub fresh: bool,
    /// Do not repeat a finished process run, unless an input has changed or an output is gone
    #[arg(long)]
    pub once: bool,
    /// What tells this job from others with the same command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub key: Option<OsString>,
    #[command(flatten)]
    pub exceptions: Exceptions,
    /// The exit statuses that mean finished [default: 0]
    #[arg(long, value_name = "STATUS,...")]
    pub success: Vec<Statuses>,
    /// Commit the job and end it, with status 75, after this much time in this run
    #[arg(long, value_name = "DURATION")]
    pub stop_after: Option<Span>,
    /// Do the same on this signal, which the job never sees
    #[arg(long, value_name = "SIGNAL")]
    pub stop_on: Vec<Signals>,
    /// End the job, with status 125 and the reason, once commits have waited this long
    #[arg(long, value_name = "DURATION")]
    pub must_commit: Option<Span>,
    /// Keep a copy of the job there, and continue from it where no newer store is at hand
    #[arg(long, value_name = "DIR|s3://BUCKET/PREFIX", value_hint = ValueHint::DirPath)]
    pub mirror: Option<OsString>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

/// The files that a rollback treats differently.
#[derive(Clone, clap::Args)]
pub struct Exceptions {
    /// A file, directory or pattern that is never rolled back; /dev/stdout spares the copy of the output
    #[arg(long, value_name = "PATH")]
    pub keep: Vec<PathBuf>,
    /// Go on although someone else has changed this file; what a rollback displaces is set aside
    #[arg(long, value_name = "PATH")]
    pub accept: Vec<PathBuf>,
}

impl Exceptions {
    /// Those that are given take the place of their variables.
    pub fn apply(self, options: &mut Options) {
        for (given, list) in [(self.keep, &mut options.keep), (self.accept, &mut options.accept)] {
            if !given.is_empty() {
                *list = given;
            }
        }
    }
}

/// A run with every default filled in.
pub struct Plan {
    pub program: Program,
    /// The program as it was named, and its arguments.
    pub command: Vec<OsString>,
    pub mode: Persist,
    pub store: PathBuf,
    /// If so, a `process` job adds its identity to the name.
    pub has_default_store: bool,
    /// With `store` set, and `persist` unless the store is to wait for an `nv*` call.
    pub options: Options,
    pub fresh: bool,
    pub once: bool,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let plan = Plan::new(args)?;
    if plan.mode == Persist::Process {
        return process::run(&plan);
    }
    let mut command = plan.preloaded()?;
    if plan.fresh {
        process::discard(&plan.store)?;
    }
    let cause = command.exec();
    Err(CannotExecute { program: plan.command[0].clone(), cause }.into())
}

impl Plan {
    /// An option that is not given comes from its `NVTHREADS_*` variable, or else is the default.
    pub fn new(args: Args) -> Result<Self> {
        let mut options = Options::from_env()?;
        options.store = args.store.or(options.store);
        options.persist = args.persist.or(options.persist);
        options.sync = args.sync.or(options.sync);
        options.commit = args.commit.unwrap_or(options.commit);
        options.threads = args.threads.or(options.threads);
        options.private_stacks = args.private_stacks.or(options.private_stacks);
        options.private_heaps = args.private_heaps.or(options.private_heaps);
        if !args.files.is_empty() {
            options.files = args.files;
        }
        options.key = args.key.or(options.key).filter(|key| !key.is_empty());
        args.exceptions.apply(&mut options);
        if !args.success.is_empty() {
            options.success =
                Some(Statuses(args.success.into_iter().flat_map(|list| list.0).collect()));
        }
        options.stop_after = args.stop_after.or(options.stop_after);
        options.mirror = args.mirror.or(options.mirror);
        options.must_commit = args.must_commit.or(options.must_commit);
        if !args.stop_on.is_empty() {
            options.stop_on =
                Some(Signals(args.stop_on.into_iter().flat_map(|list| list.0).collect()));
        }
        options.check()?;
        let program = Program::find(&args.command[0])?;
        let mode = options.mode(program.runtime != Runtime::Absent);
        ensure!(
            mode != Persist::Process || options.threads.is_none(),
            "--threads needs --persist named or heap: process leaves threads as they are"
        );
        let (store, has_default_store) =
            (options.store_for(mode, &args.command), options.store.is_none());
        options.persist = Some(mode).filter(|_| !options.is_only_private());
        options.store = Some(store.clone());
        let Args { command, fresh, once, .. } = args;
        Ok(Self { program, command, mode, store, has_default_store, options, fresh, once })
    }

    /// One of the options that only a whole run of a `process` job can follow, if any is given.
    pub fn control_option(&self) -> Option<&'static str> {
        let given = [
            ("--stop-after", self.options.stop_after.is_some()),
            ("--stop-on", self.options.stop_on.is_some()),
            ("--must-commit", self.options.must_commit.is_some()),
            ("--mirror", self.options.mirror.is_some()),
        ];
        given.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
    }

    /// The command that runs the program in `heap` or `named` mode.
    fn preloaded(&self) -> Result<Command> {
        let mode = self.mode;
        ensure!(!self.once, "--once needs --persist process: a {mode} store is never finished");
        let Options { key, keep, accept, success, .. } = &self.options;
        ensure!(
            key.is_none() && keep.is_empty() && accept.is_empty() && success.is_none(),
            "--key, --keep, --accept and --success need --persist process: {mode} resumes no job"
        );
        if let Some(option) = self.control_option() {
            bail!("{option} needs --persist process: {mode} resumes no job");
        }
        if let Some(refusal) = self.program.refusal_of(&self.options, mode) {
            bail!(refusal);
        }
        let mut command = Command::new(&self.program.path);
        command.arg0(&self.command[0]).args(&self.command[1..]);
        for name in options::VARIABLES {
            command.env_remove(name);
        }
        command.envs(self.options.to_env());
        if self.program.runtime != Runtime::BuiltIn {
            command.env("LD_PRELOAD", carried::preload()?);
        }
        sigpipe::hand_on(&mut command);
        Ok(command)
    }
}
