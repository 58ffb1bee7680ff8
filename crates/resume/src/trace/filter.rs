//! Seccomp filters that select the few system calls at which the program stops.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    TargetArch, sock_filter,
};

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
        self.compile(libc::SECCOMP_RET_TRACE)
    }

    /// The same for a filter whose calls notify the tracer, and do not stop.
    pub fn finish_notifying(self) -> Vec<u64> {
        self.compile(libc::SECCOMP_RET_USER_NOTIF)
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
        program.into_iter().map(|instruction| encode(instruction, action)).collect()
    }
}

/// Seccompiler kills a process of another architecture. Here it stops, and the tracer says why.
fn encode(sock_filter { code, jt, jf, k }: sock_filter, action: u32) -> u64 {
    let operand = match (u32::from(code), k) {
        (libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS) => libc::SECCOMP_RET_TRACE,
        (libc::BPF_RET, libc::SECCOMP_RET_TRACE) => action,
        _ => k,
    };
    u64::from(code) | u64::from(jt) << 16 | u64::from(jf) << 24 | u64::from(operand) << 32
}
