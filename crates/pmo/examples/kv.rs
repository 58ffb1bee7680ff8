//! A key-value store in a pool.
//!
//! ```sh
//! cargo run -p nvthreads-pmo --example kv -- put colour blue
//! cargo run -p nvthreads-pmo --example kv -- get colour
//! ```

use std::process::ExitCode;

use pmo::{PMap, PString, Persistent, Pool};

#[derive(Persistent)]
struct Root {
    entries: PMap<str, PString>,
}

/// Says whether the key was found.
fn run(words: &[&str]) -> Result<bool, Box<dyn std::error::Error>> {
    let pool = Pool::open("kv-rust")?;
    let root = pool.root(|tx| Ok(Root { entries: PMap::new(tx)? }))?;
    let Root { entries } = pool.read(|view| view.get(root))?;
    Ok(match *words {
        ["put", key, value] => pool.transaction(|tx| {
            let value = PString::new(tx, value)?;
            let old = entries.insert(tx, key, &value)?;
            tx.dispose(old).map(|()| true)
        })?,
        ["del", key] => pool.transaction(|tx| {
            let old = entries.remove(tx, key)?;
            tx.dispose(old).map(|()| old.is_some())
        })?,
        ["get", key] => pool.read(|view| {
            let Some(value) = entries.get(view, key)? else { return Ok(false) };
            println!("{}", value.get(view)?);
            Ok(true)
        })?,
        ["list"] => pool.read(|view| {
            for entry in entries.iter(view)? {
                let (key, value) = entry?;
                println!("{key}\t{}", value.get(view)?);
            }
            Ok(true)
        })?,
        _ => return Err("usage: kv put KEY VALUE | get KEY | del KEY | list".into()),
    })
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match run(&words.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(found) => ExitCode::from(u8::from(!found)),
        Err(error) => {
            eprintln!("kv: {error}");
            ExitCode::from(2)
        }
    }
}
