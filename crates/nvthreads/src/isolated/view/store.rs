//! Plain stores, read from the instruction that faulted.

#![allow(unsafe_code)]

use libc::*;

use crate::isolated::sys::{self, input, output};

/// The length of the longest instruction.
const LONGEST: usize = 15;

/// The places in a signal's context of the registers, by their numbers in an instruction.
const REGISTERS: [i32; 16] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
    REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
];

/// A `mov` to memory from a general register or of a constant.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Store {
    /// Its low `size` bytes are stored.
    pub value: u64,
    pub size: usize,
    /// The length of the instruction.
    pub length: usize,
}

impl Store {
    /// The instruction that `machine` has just failed to execute, if it is such a store.
    pub fn faulting(pid: i32, machine: &mcontext_t) -> Option<Self> {
        let register = |index: i32| machine.gregs[index as usize] as u64;
        // The kernel reads it, since code may be executable and not readable.
        let mut code = [0_u8; LONGEST];
        let (near, far) = ([output(&mut code), LONGEST], [register(REG_RIP) as usize, LONGEST]);
        let arguments = [pid as usize, input(&near), 1, input(&far), 1];
        // SAFETY: the call writes only to `code`.
        let read = unsafe { sys::call(SYS_process_vm_readv, arguments) }.ok()?;
        Self::decode(|at| code[at], |number| register(REGISTERS[number]))
            .filter(|store| store.length <= read)
    }

    fn decode(code: impl Fn(usize) -> u8, register: impl Fn(usize) -> u64) -> Option<Self> {
        let is_short = code(0) == 0x66;
        let mut at = usize::from(is_short);
        let rex = Some(code(at)).filter(|byte| byte >> 4 == 4);
        at += usize::from(rex.is_some());
        let (opcode, has) = (code(at), |bit: u8| rex.is_some_and(|rex| rex & bit != 0));
        let size = match opcode {
            0x88 | 0xc6 => 1,
            0x89 | 0xc7 if has(8) => 8,
            0x89 | 0xc7 if is_short => 2,
            0x89 | 0xc7 => 4,
            _ => return None,
        };
        let operands = usize::from(code(at + 1));
        let (mode, source, base) = (operands >> 6, operands >> 3 & 7, operands & 7);
        let has_index = base == 4 && mode != 3;
        let base = if has_index { usize::from(code(at + 2) & 7) } else { base };
        at += 2 + usize::from(has_index);
        at += match mode {
            0 if base != 5 => 0,
            1 => 1,
            0 | 2 => 4,
            _ => return None,
        };
        let value = match opcode {
            0x88 if rex.is_none() && source >= 4 => register(source - 4) >> 8,
            0x88 | 0x89 => register(source + 8 * usize::from(has(4))),
            _ if source == 0 => {
                let constant = at..at + size.min(4);
                at = constant.end;
                constant.rev().fold(0, |value, at| value << 8 | i32::from(code(at))) as u64
            }
            _ => return None,
        };
        Some(Self { value, size, length: at })
    }
}
