//! The values of the options that stop a job.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{BadOption, parse_duration};

/// The signals that can stop a job. The others cannot be caught, or are part of how programs run.
const NAMES: [(&str, i32); 10] = [
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("ALRM", libc::SIGALRM),
    ("TERM", libc::SIGTERM),
    ("URG", libc::SIGURG),
    ("XCPU", libc::SIGXCPU),
    ("PWR", libc::SIGPWR),
];

/// A length of time, written as `3h 50min` or `3:50:00`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span(pub Duration);

/// The numbers of signals, written as `TERM,SIGUSR1,12`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signals(pub Vec<i32>);

impl FromStr for Span {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        let spelled = match text.trim().split(':').collect::<Vec<_>>()[..] {
            [hours, minutes, seconds] => {
                format!("{}h {minutes}min {seconds}s", hours.replacen('-', "d ", 1))
            }
            _ => text.into(),
        };
        parse_duration(&spelled).map(Self).map_err(|cause| {
            BadOption(format!("{text:?} is not a duration such as 90s, 3h50m or 3:50:00: {cause}"))
        })
    }
}

impl FromStr for Signals {
    type Err = BadOption;

    fn from_str(text: &str) -> Result<Self, BadOption> {
        let signal = |word: &str| {
            let upper = word.trim().to_uppercase();
            let name = upper.strip_prefix("SIG").unwrap_or(&upper);
            let found = NAMES.iter().find(|known| known.0 == name || name.parse() == Ok(known.1));
            found.map(|known| known.1).ok_or_else(|| {
                let names = NAMES.map(|known| known.0).join(", ");
                BadOption(format!("{word:?} is not a signal that can stop a job: {names}"))
            })
        };
        text.trim()
            .split([',', ' '])
            .filter(|word| !word.is_empty())
            .map(signal)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

impl fmt::Display for Signals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.iter().map(i32::to_string).collect::<Vec<_>>().join(","))
    }
}
