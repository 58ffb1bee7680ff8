//! The headers and the library's exports, held to each other.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Scratch, prefix};
use crate::shell;

/// The library is preloaded into strangers' programs, so its own names begin with one of these.
const FAMILIES: [&str; 5] = ["nv", "pmo_", "smv", "memdom_", "petamem_"];
/// The libraries for whose functions it stands in.
const INTERPOSED: [&str; 3] = ["libc.so.6", "libgomp.so.1", "libstdc++.so.6"];

/// Of the headers for C, and with `cxx` of those for C++ too.
fn includes(cxx: bool) -> Vec<String> {
    let headers = fs::read_dir(format!("{}/crates/ffi/include", crate::TOP)).unwrap();
    let names = headers.map(|header| header.unwrap().file_name().display().to_string());
    let header = |name: String| {
        if name.ends_with(".h") || name.ends_with(".hpp") { name } else { name + "/libpmemobj.h" }
    };
    let wanted = names.filter(|name| cxx || !name.ends_with(".hpp"));
    wanted.map(|name| format!("#include <{}>\n", header(name))).collect()
}

fn flags() -> String {
    format!("-pedantic -Wall -Wextra -Werror -I'{}/include'", prefix().display())
}

/// The functions that the headers declare and do not define.
fn declared(scratch: &Scratch) -> BTreeSet<String> {
    scratch.write("all.c", includes(false).concat());
    let script = format!("cc {} -fsyntax-only -aux-info list all.c; cat list", flags());
    let list = shell(scratch, &script).success().text();
    let ours = list.lines().filter(|line| line.contains(prefix().to_str().unwrap()));
    ours.filter_map(|line| line.split_once("*/ extern ")?.1.split(" (").next())
        .filter_map(|start| Some(start.rsplit([' ', '*']).next()?.to_owned()))
        .collect()
}

/// The symbols that the library at `path`, a word of the shell, defines.
fn exported(scratch: &Scratch, path: &str) -> BTreeSet<String> {
    let list = shell(scratch, &format!("nm -D --defined-only -P {path}")).success().text();
    list.lines().filter_map(|line| Some(line.split([' ', '@']).next()?.to_owned())).collect()
}

#[test]
fn the_library_exports_what_the_headers_declare_and_otherwise_only_stand_ins() {
    let scratch = Scratch::new();
    let mut own = exported(&scratch, &format!("'{}/lib/libnvthreads.so'", prefix().display()));
    for library in INTERPOSED {
        own = &own - &exported(&scratch, &format!("$(c++ -print-file-name={library})"));
    }
    // libpmemobj.h gives PMDK's names symbols of our own.
    let symbol =
        |name: String| if name.starts_with("pmemobj_") { format!("nv{name}") } else { name };
    let declared: BTreeSet<_> = declared(&scratch).into_iter().map(symbol).collect();
    assert!(declared.contains("nvmalloc") && declared.contains("pmo_attach"), "{declared:?}");
    assert_eq!(&own - &declared, BTreeSet::new(), "exported, but in no header");
    assert_eq!(&declared - &own, BTreeSet::new(), "in a header, but not exported");
    for name in own {
        assert!(FAMILIES.iter().any(|family| name.starts_with(family)), "{name} is too common");
    }
}

#[test]
fn each_header_stands_alone_in_c99_and_in_cxx() {
    let scratch = Scratch::new();
    for compiler in ["cc -std=c99", "c++ -x c++ -std=c++11", "c++ -x c++ -std=c++20"] {
        for include in includes(compiler.contains("++")) {
            let name = include.trim().trim_start_matches("#include <").trim_end_matches('>');
            let name = name.replace('/', "-");
            scratch.write(format!("{name}.c"), format!("{include}{include}int unused;\n"));
        }
        shell(&scratch, &format!("{compiler} {} -fsyntax-only *.c", flags())).success();
    }
}

#[test]
fn a_cxx_program_links_with_every_function() {
    let scratch = Scratch::new();
    let uses = declared(&scratch).into_iter().map(|name| format!("auto *use_{name} = &{name};\n"));
    scratch
        .write("all.cc", includes(true).concat() + &uses.collect::<String>() + "int main() {}\n");
    let library = prefix().join("lib/libnvthreads.so");
    shell(&scratch, &format!("c++ {} all.cc '{}'", flags(), library.display())).success();
}

#[test]
fn nvrecovery_leaves_the_name_crashed_to_the_program_and_still_answers_the_call() {
    let scratch = Scratch::new();
    let program = "#include <nvrecovery.h>
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        bool crashed;
        #ifdef __cplusplus
        struct Job { bool crashed; Job() : crashed(false) {} };
        #endif
        int main(void) { crashed = crashed() || isCrashed(); return crashed + strlen(\"\") + pthread_mutex_lock(&lock); }
    ";
    scratch.write("old.c", program);
    let lib = prefix().join("lib").display().to_string();
    for compiler in ["cc -std=c99", "c++ -x c++ -std=c++11"] {
        let build =
            format!("{compiler} {} old.c -L'{lib}' -Wl,-rpath,'{lib}' -lnvthreads", flags());
        shell(&scratch, &format!("{build} && rm -rf .nvthreads && ./a.out")).success();
    }
}
