//! Builds the agent, a few kilobytes of machine code that run at any address and need no library.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/agent/inside");
    println!("cargo::rustc-check-cfg=cfg(agent)");
    let (out, sources) = (PathBuf::from(env::var("OUT_DIR")?), PathBuf::from("src/agent/inside"));
    let code = ["opt-level=2", "panic=abort", "lto", "codegen-units=1", "relocation-model=pic"];
    let script = format!("-T{}", sources.join("flat.ld").display());
    let link = ["-nostdlib", "-static", "-no-pie", "-Wl,--oformat=binary,--build-id=none", &script];
    let status = Command::new(env::var("RUSTC")?)
        .args([
            "--edition=2024",
            "--crate-name=agent",
            "--cfg=agent",
            "--target",
            &env::var("TARGET")?,
        ])
        .args(code.map(|option| format!("-C{option}")))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(link.map(|option| format!("-Clink-arg={option}")))
        .arg(sources.join("main.rs"))
        .arg("-o")
        .arg(out.join("agent"))
        .status()?;
    status.success().then_some(()).ok_or(format!("building the agent failed: {status}").into())
}
