//! What is installed under a prefix, in the hands of build systems, the loader, man and shells.

use std::fs;

use crate::harness::{Scratch, Watched, have};
use crate::shell;

const COUNTER: &str = r#"#include <nvthreads.h>
#include <stdio.h>
int main(void) { return printf("%ld\n", ++*(long *)nvmalloc(sizeof(long), "runs")) < 0; }
"#;

/// With the product in `local`, whither it was moved after its installation.
fn installed() -> Scratch {
    let scratch = Scratch::unprivileged();
    shell(&scratch, "$NV install --prefix staged; mv staged local").success();
    scratch.write("counter.c", COUNTER);
    scratch
}

#[test]
fn pkg_config_finds_it_for_c_and_cxx() {
    if have("pkg-config") {
        let script = "export PKG_CONFIG_PATH=$PWD/local/lib/pkgconfig
            pkg-config --modversion nvthreads
            for compiler in cc 'c++ -x c++'; do
                $compiler counter.c $(pkg-config --cflags --libs nvthreads)
                ./a.out
            done";
        let expected = concat!(env!("CARGO_PKG_VERSION"), "\n1\n2\n");
        assert_eq!(shell(&installed(), script).success().text(), expected);
    }
}

#[test]
fn cmake_finds_it_unless_it_is_too_old() {
    if !have("cmake") || !have("make") {
        return;
    }
    let scratch = installed();
    scratch.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)
        project(counter C)
        find_package(nvthreads ${WANTED} REQUIRED)
        find_package(nvthreads REQUIRED)
        add_executable(counter counter.c)
        target_link_libraries(counter PRIVATE nvthreads::nvthreads)\n",
    );
    shell(&scratch, "mv local 'my prefix'").success();
    let configure = "cmake -B build \"-DCMAKE_PREFIX_PATH=$PWD/my prefix\"";
    shell(&scratch, &format!("{configure} -DWANTED=0.1; cmake --build build")).success();
    assert_eq!(shell(&scratch, "build/counter; build/counter").success().text(), "1\n2\n");
    shell(&scratch, &format!("{configure} -DWANTED=999")).exits(1).says("considered but not");
}

#[test]
fn a_preloaded_copy_satisfies_a_linked_program() {
    let scratch = installed();
    let build = "cc counter.c -Ilocal/include -Llocal/lib -lnvthreads; readelf -d a.out";
    assert!(shell(&scratch, build).success().text().contains("[libnvthreads.so.1]"));
    shell(&scratch, "./a.out").exits(127);
    let runs = "$NV run ./a.out
        LD_PRELOAD=$PWD/local/lib/libnvthreads.so ./a.out
        export LD_LIBRARY_PATH=$PWD/local/lib
        LD_PRELOAD=libnvthreads.so ./a.out
        LD_PRELOAD=libnvthreads.so.1 ./a.out
        ./a.out
        $NV run --persist process ./a.out";
    assert_eq!(shell(&scratch, runs).success().text(), "1\n2\n3\n4\n5\n1\n");
}

#[test]
fn the_installed_command_installs_over_itself() {
    let script = "local/bin/nvthreads install --prefix local; local/bin/nvthreads --version";
    let scratch = installed();
    shell(&scratch, script).success();
    assert_eq!(fs::read_dir(scratch.path("local/lib")).unwrap().count(), 4);
}

#[test]
fn a_bad_prefix_is_named() {
    let scratch = Scratch::unprivileged();
    shell(&scratch, "$NV install --prefix=~/.local").exits(1).says("--prefix ~/DIR");
    assert!(!scratch.path("~").exists());
    shell(&scratch, "touch file; $NV install --prefix file").exits(1).says("file/bin/nvthreads");
}

#[test]
fn each_subcommand_has_a_sound_man_page() {
    if !have("mandoc") {
        return;
    }
    let scratch = installed();
    shell(&scratch, "mandoc -T lint -W error local/share/man/man1/*").success();
    for (page, text) in [
        ("nvthreads", "nvthreads-crashtest(1)"),
        ("nvthreads-run", "NVTHREADS_STORE"),
        ("nvthreads-pool-create", "--key-file"),
    ] {
        let read = format!(
            "mandoc -T ascii -O width=200 local/share/man/man1/{page}.1 | sed 's/.\\x08//g'"
        );
        let shown = shell(&scratch, &read).success().text();
        assert!(shown.contains(text), "no {text} in {shown}");
    }
}

#[test]
fn shells_complete_subcommands_and_modes() {
    let scratch = installed();
    let bash = r#"set +eu; source local/share/bash-completion/completions/nvthreads
        offer() {
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _nvthreads nvthreads "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[@]}"
        }
        offer nvthreads cra; offer nvthreads run --persist h"#;
    assert_eq!(shell(&scratch, bash).success().text(), "crashtest\nheap\n");
    if have("zsh") {
        let script = "fpath+=local/share/zsh/site-functions; autoload compinit; compinit -u -D
            zsh -n $fpath[-1]/_nvthreads && print $_comps[nvthreads]";
        let done = scratch.command("zsh").args(["-fc", script]).finish();
        assert_eq!(done.success().text(), "_nvthreads\n");
    }
    if have("fish") {
        let script = "source local/share/fish/vendor_completions.d/nvthreads.fish
            complete -C 'nvthreads run --persist h'";
        let done = scratch.command("fish").args(["--no-config", "-c", script]).finish();
        assert!(done.success().text().starts_with("heap"));
    }
}
