//! Running each case in a process of its own, and trying accesses that may be forbidden.

use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::process::{Command, Output};

use domains::{Domain, Guarantee, Rights};

/// Set in the child, to the name of its case.
const CASE: &str = "DOMAINS_CASE";
/// Set in the guest, where a case must not pass on page tables.
pub const NEEDS_KEYS: &str = "DOMAINS_NEEDS_KEYS";

/// Runs `case` in a child, since handlers and keys belong to a process. The child never returns.
pub fn alone(name: &str, case: fn()) -> Output {
    if std::env::var_os(CASE).is_some() {
        // SAFETY: this only sets a watchdog, and keeps violations from leaving core files.
        unsafe {
            libc::alarm(900);
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        }
        case();
        std::process::exit(77);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([name, "--exact", "--nocapture"]).env(CASE, name).output().unwrap()
}

pub fn passes(name: &str, case: fn()) {
    let done = alone(name, case);
    let text = String::from_utf8_lossy(&done.stderr);
    let unexpected: Vec<_> = text.lines().filter(|line| !line.contains("violation")).collect();
    assert_eq!(done.status.code(), Some(77), "{}: {unexpected:#?}", done.status);
    for line in unexpected.iter().filter(|line| line.starts_with("SKIPPED")) {
        // Past the capture that hides a passing test's output.
        let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes());
    }
}

pub fn per_thread() -> bool {
    let has_keys = Guarantee::best() == Guarantee::PerThread;
    assert!(has_keys || std::env::var_os(NEEDS_KEYS).is_none());
    has_keys
}

/// Domains of two pages with the best guarantee, whose violations [`reach`] survives.
pub fn make(count: usize) -> Vec<Domain> {
    per_thread();
    let make = |index| Domain::new(&format!("number {index}"), 8192, Guarantee::best()).unwrap();
    let domains = (0..count).map(make).collect();
    handle(libc::SIGSEGV, skip_probe);
    domains
}

pub type Handler = extern "C" fn(c_int, *mut c_void, *mut libc::ucontext_t);

pub fn handle(signal: c_int, handler: Handler) {
    // SAFETY: all zeros is an action, and the handler has the type that its flag says.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

const PROBING: i64 = 0x7072_6f62_696e_6721;

extern "C" fn skip_probe(_: c_int, _: *mut c_void, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passed the context.
    let registers = unsafe { &mut (*context).uc_mcontext.gregs };
    if registers[libc::REG_R9 as usize] != PROBING {
        std::process::abort();
    }
    registers[libc::REG_RIP as usize] = registers[libc::REG_R8 as usize];
}

/// What the CPU lets the calling thread do in the domain's last byte.
pub fn reach(domain: &Domain) -> Rights {
    let done: usize;
    // SAFETY: the byte is mapped and keeps its value, and a fault continues at the label.
    unsafe {
        asm!(
            "lea r8, [rip + 2f]",
            "cmp byte ptr [{byte}], 0",
            "inc {done}",
            "lock or byte ptr [{byte}], 0",
            "inc {done}",
            "2: xor r9d, r9d",
            byte = in(reg) domain.bytes().last().unwrap(),
            done = inout(reg) 0_usize => done,
            inout("r9") PROBING => _,
            out("r8") _,
        );
    }
    [Rights::None, Rights::Read, Rights::Write][done]
}

/// Whether a system call can store into the domain.
pub fn kernel_can_write(domain: &Domain) -> bool {
    // SAFETY: the kernel writes 8 bytes within the domain.
    unsafe { libc::syscall(libc::SYS_getrandom, domain.bytes()[64].as_ptr(), 8, 0) == 8 }
}

/// An emulator on a busy machine takes very long to interrupt another processor, as each eviction does.
pub fn use_one_processor() {
    // SAFETY: all zeros is an empty set, which the kernel only reads.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}
