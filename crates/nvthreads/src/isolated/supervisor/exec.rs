//! `exec` by the program itself. The new program runs under the engine too, on the same store.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::supervisor_table;
use super::traits::Traits;
use crate::isolated::signal::{self, Actions};
use crate::os::signal::{Action, set_mask};
use crate::os::{Errno, Outcome, input, say, sys};
use crate::relaunch::{self, Relaunch};

/// The path, the arguments and the environment, each string with its terminator.
pub struct ExecBuffer {
    /// More than the kernel takes.
    bytes: [u8; 8 << 20],
    length: usize,
    arguments: usize,
    traits: Traits,
}

impl ExecBuffer {
    /// Fails as the call would, as far as that can be told: after this there is no way back.
    pub fn fill<'a>(
        &mut self,
        directory: i32,
        path: &CStr,
        arguments: impl Iterator<Item = Outcome<&'a CStr>>,
        environment: impl Iterator<Item = Outcome<&'a CStr>>,
    ) -> Outcome {
        let path = relaunch::find(directory, OsStr::from_bytes(path.to_bytes()));
        let path = path.map_err(|error| Errno(error.raw_os_error().unwrap_or(libc::ENOEXEC)))?;
        (self.length, self.arguments, self.traits) = (0, 0, Traits::of_caller());
        self.push(path.as_os_str().as_bytes())?;
        for argument in arguments {
            self.push(argument?.to_bytes())?;
            self.arguments += 1;
        }
        environment.into_iter().try_fold(0, |_, variable| self.push(variable?.to_bytes()))
    }

    fn push(&mut self, text: &[u8]) -> Outcome {
        let room = self
            .bytes
            .get_mut(self.length..self.length + text.len() + 1)
            .ok_or(Errno(libc::E2BIG))?;
        room[..text.len()].copy_from_slice(text);
        room[text.len()] = 0;
        self.length += room.len();
        Ok(0)
    }
}

impl Relaunch {
    /// All threads must have ended.
    pub(in crate::isolated) fn exec(&self, actions: &Actions, mask: u64) -> ! {
        // SAFETY: the thread that filled the buffer, and holds its lock, is dead.
        let buffer = unsafe { supervisor_table().exec.abandoned() };
        let mut strings =
            buffer.bytes[..buffer.length - 1].split(|&byte| byte == 0).map(<[u8]>::to_vec);
        let path = strings.next().unwrap_or_default();
        let arguments: Vec<_> = strings.by_ref().take(buffer.arguments).collect();
        let environment = self.environment(&path, strings.collect());
        let lists = [vec![path.clone()], arguments, environment];
        let lists = lists.map(|list| list.into_iter().flat_map(CString::new).collect::<Vec<_>>());
        let pointers = lists
            .each_ref()
            .map(|list| list.iter().map(|text| input(&**text)).chain([0]).collect::<Vec<_>>());

        let inherited = |action: Action| {
            if action.handler == libc::SIG_IGN { action } else { Action::default() }
        };
        signal::uninstall(&Actions(actions.0.map(inherited)), |_, _| true);
        buffer.traits.assume();
        set_mask(mask);
        // SAFETY: the kernel reads a path and two lists of strings, each ending in null.
        let outcome = unsafe {
            sys::call(
                libc::SYS_execve,
                [pointers[0][0], input(&*pointers[1]), input(&*pointers[2])],
            )
        };
        let cause = std::io::Error::from(outcome.err().unwrap_or(Errno(libc::EIO)));
        say(format_args!(
            "the program could not execute {}: {cause}",
            Path::new(OsStr::from_bytes(&path)).display()
        ));
        sys::exit(126)
    }
}
