//! Seccomp filters that select the few system calls at which the program stops.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use libc::*;
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch, sock_filter,
};

/// No filter selects a call from the 64 KiB of code at this address, which is the agent's. It is
/// chosen anew for each run, far from where the kernel puts mappings.
pub static EXEMPT: LazyLock<u64> =
    LazyLock::new(|| 0x6100_0000_0000 + (RandomState::new().hash_one(0) >> 41 << 20));

/// A condition on a system call's arguments, which are counted from 0.
#[derive(Clone, Copy)]
pub enum Test {
    /// The low half equals this.
    Is(u32, i32),
    /// The low half has one of these bits.
    Has(u32, i32),
    /// The low half has none of these bits.
    Lacks(u32, i32),
    /// The high half is not zero.
    IsLarge(u32),
}

impl Test {
    /// Conditions of which one must hold.
    fn choices(self) -> Vec<SeccompCondition> {
        let condition = |argument: u32, width, comparison, value: u32| {
            SeccompCondition::new(argument as u8, width, comparison, value.into())
                .expect("a call has six arguments")
        };
        let masked = |argument, mask: u32, value| {
            condition(argument, Dword, SeccompCmpOp::MaskedEq(mask.into()), value)
        };
        match self {
            Self::Is(argument, value) => vec![masked(argument, !0, value as u32)],
            Self::Has(argument, -1) => vec![condition(argument, Dword, SeccompCmpOp::Ne, 0)],
            Self::Has(argument, bits) => {
                let each = (0..32).map(|place| 1 << place).filter(|bit| bits as u32 & bit != 0);
                each.map(|bit| masked(argument, bit, bit)).collect()
            }
            Self::Lacks(argument, bits) => vec![masked(argument, bits as u32, 0)],
            Self::IsLarge(argument) => vec![condition(argument, Qword, SeccompCmpOp::Gt, !0)],
        }
    }
}

/// A filter under construction: for each call, lists of conditions that select it if all hold.
pub struct Filter(BTreeMap<i64, Vec<Vec<SeccompCondition>>>);

impl Filter {
    /// One that selects only calls of another architecture, which the engine cannot follow.
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Also selects each of `calls` if all `tests` hold.
    pub fn select(&mut self, calls: &[i64], tests: &[Test]) -> &mut Self {
        let rules = tests.iter().fold(vec![Vec::new()], |rules, test| {
            let with = |choice: SeccompCondition| {
                rules.iter().map(move |rule| [&rule[..], std::slice::from_ref(&choice)].concat())
            };
            test.choices().into_iter().flat_map(with).collect()
        });
        for &call in calls {
            self.0.entry(call).or_default().extend(rules.iter().cloned());
        }
        self
    }

    /// The instructions, each a `sock_filter`.
    pub fn finish(self) -> Vec<u64> {
        self.compile(SECCOMP_RET_TRACE)
    }

    /// The same for a filter whose calls notify the tracer, and do not stop.
    pub fn finish_notifying(self) -> Vec<u64> {
        self.compile(SECCOMP_RET_USER_NOTIF)
    }

    fn compile(self, action: u32) -> Vec<u64> {
        // A rule with no condition is an error to seccompiler, which takes no rule for "always".
        let compile = |rules: Vec<_>| {
            rules.into_iter().map(SeccompRule::new).collect::<Result<_, _>>().unwrap_or_default()
        };
        let rules = self.0.into_iter().map(|(call, rules)| (call, compile(rules))).collect();
        let (pass, stop) = (SeccompAction::Allow, SeccompAction::Trace(0));
        let program = SeccompFilter::new(rules, pass, stop, TargetArch::x86_64)
            .and_then(BpfProgram::try_from)
            .expect("the filters are small");
        let len = program.len() as u32;
        let redirect = |(instruction, index): (sock_filter, u32)| {
            match (u32::from(instruction.code), instruction.k) {
                // Seccompiler kills a process of another architecture. Here it stops, and the
                // tracer says why.
                (BPF_RET, SECCOMP_RET_KILL_PROCESS) => encode(BPF_RET, 0, SECCOMP_RET_TRACE),
                (BPF_RET, SECCOMP_RET_TRACE) => encode(BPF_JMP | BPF_JA, 0, len - index - 1),
                (code, k) => encode(code, instruction.jf, k) | u64::from(instruction.jt) << 16,
            }
        };
        // This comes last, since the kernel skips a filter for the calls that pass by number alone.
        let (load, is) = (BPF_LD | BPF_W | BPF_ABS, BPF_JMP | BPF_JEQ | BPF_K);
        let unless_exempt = [
            encode(load, 0, 12),
            encode(is, 4, (*EXEMPT >> 32) as u32),
            encode(load, 0, 8),
            encode(BPF_ALU | BPF_AND | BPF_K, 0, !0xffff),
            encode(is, 1, *EXEMPT as u32),
            encode(BPF_RET, 0, SECCOMP_RET_ALLOW),
            encode(BPF_RET, 0, action),
        ];
        program.into_iter().zip(0..).map(redirect).chain(unless_exempt).collect()
    }
}

/// An instruction that, if it is a test, skips so many others when that fails.
fn encode(code: u32, skipped: u8, operand: u32) -> u64 {
    u64::from(code) | u64::from(skipped) << 24 | u64::from(operand) << 32
}
