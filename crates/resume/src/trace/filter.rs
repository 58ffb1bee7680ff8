//! Seccomp filters that select the few system calls at which the program stops.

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

/// A filter under construction.
pub struct Filter(Vec<u64>);

const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const X86_64: u32 = 0xc000_003e;

impl Filter {
    /// One that selects only calls of another architecture, which the engine cannot follow.
    pub fn new() -> Self {
        let native = jump(libc::BPF_JEQ, X86_64, 1, 0);
        Self(vec![load(ARCHITECTURE), native, decide(libc::SECCOMP_RET_TRACE)])
    }

    /// Also selects each of `calls` if all `tests` hold.
    pub fn select(&mut self, calls: &[i64], tests: &[Test]) -> &mut Self {
        self.0.push(load(NUMBER));
        let rule_len = 2 * tests.len() as u8 + 1;
        for (index, &call) in calls.iter().enumerate() {
            let others = (calls.len() - 1 - index) as u8;
            let on_miss = if others == 0 { rule_len } else { 0 };
            self.0.push(jump(libc::BPF_JEQ, call as u32, others, on_miss));
        }
        for (index, &test) in tests.iter().enumerate() {
            let out = rule_len - 2 * (index as u8 + 1);
            let low = |argument: u32| load(16 + 8 * argument);
            self.0.extend(match test {
                Test::Is(arg, value) => [low(arg), jump(libc::BPF_JEQ, value as u32, 0, out)],
                Test::Has(arg, bits) => [low(arg), jump(libc::BPF_JSET, bits as u32, 0, out)],
                Test::Lacks(arg, bits) => [low(arg), jump(libc::BPF_JSET, bits as u32, out, 0)],
                Test::IsLarge(arg) => [load(20 + 8 * arg), jump(libc::BPF_JEQ, 0, out, 0)],
            });
        }
        self.0.push(decide(libc::SECCOMP_RET_TRACE));
        self
    }

    /// The instructions, each a `sock_filter`.
    pub fn finish(mut self) -> Vec<u64> {
        self.0.push(decide(libc::SECCOMP_RET_ALLOW));
        self.0
    }
}

fn instruction(code: u32, operand: u32) -> u64 {
    u64::from(code) | u64::from(operand) << 32
}

fn load(offset: u32) -> u64 {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

fn jump(comparison: u32, value: u32, if_true: u8, if_false: u8) -> u64 {
    let distances = u32::from(if_true) << 16 | u32::from(if_false) << 24;
    instruction(libc::BPF_JMP | comparison | distances, value)
}

fn decide(action: u32) -> u64 {
    instruction(libc::BPF_RET, action)
}
