//! The entry points of GCC's OpenMP runtime at which threads synchronize.

use nvthreads::posix::Patience;
use nvthreads::posix::openmp::{self, Entry};

/// Exports each name with a body that gets libgomp's function and the arguments.
macro_rules! wrap {
    ($(|$entry:ident, $arguments:ident| $body:expr => $($name:ident)+;)*) => {$($(
        #[unsafe(no_mangle)]
        #[allow(clippy::too_many_arguments)]
        unsafe extern "C-unwind" fn $name(
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize,
            g: usize, h: usize, i: usize, j: usize, k: usize,
        ) -> usize {
            static ENTRY: Entry = Entry::new(concat!(stringify!($name), "\0"));
            let ($entry, $arguments) = (&ENTRY, [a, b, c, d, e, f, g, h, i, j, k]);
            // SAFETY: the compiler made this call for libgomp's function of this name.
            unsafe { $body }
        }
    )+)*};
}

/// Addresses that stand for the unnamed critical section, for atomics, and for ordered blocks.
static UNNAMED: [u64; 3] = [0; 3];

fn unnamed(index: usize) -> usize {
    std::ptr::from_ref(&UNNAMED[index]).addr()
}

wrap! {
    |entry, arguments| openmp::parallel(entry, arguments) =>
        GOMP_parallel GOMP_parallel_sections GOMP_parallel_reductions GOMP_teams_reg
        GOMP_parallel_loop_static GOMP_parallel_loop_dynamic GOMP_parallel_loop_guided
        GOMP_parallel_loop_runtime GOMP_parallel_loop_nonmonotonic_dynamic
        GOMP_parallel_loop_nonmonotonic_guided GOMP_parallel_loop_nonmonotonic_runtime
        GOMP_parallel_loop_maybe_nonmonotonic_runtime;
    |entry, arguments| openmp::barrier(entry, arguments) => GOMP_barrier GOMP_loop_end GOMP_sections_end;
    |entry, arguments| openmp::exchange(entry, arguments) =>
        GOMP_barrier_cancel GOMP_loop_end_cancel GOMP_sections_end_cancel GOMP_single_copy_start
        GOMP_single_copy_end GOMP_taskwait GOMP_taskwait_depend GOMP_taskgroup_end
        GOMP_workshare_task_reduction_unregister GOMP_doacross_post GOMP_doacross_wait
        GOMP_doacross_ull_post GOMP_doacross_ull_wait;
    |entry, arguments| openmp::task(entry, arguments) => GOMP_task GOMP_taskloop GOMP_taskloop_ull;

    |entry, arguments| openmp::enter(entry, arguments[0], arguments) => GOMP_critical_name_start;
    |entry, arguments| openmp::leave(entry, arguments[0], arguments) => GOMP_critical_name_end;
    |entry, arguments| openmp::enter(entry, unnamed(0), arguments) => GOMP_critical_start;
    |entry, arguments| openmp::leave(entry, unnamed(0), arguments) => GOMP_critical_end;
    |entry, arguments| openmp::enter(entry, unnamed(1), arguments) => GOMP_atomic_start;
    |entry, arguments| openmp::leave(entry, unnamed(1), arguments) => GOMP_atomic_end;
    |entry, arguments| openmp::enter(entry, unnamed(2), arguments) => GOMP_ordered_start;
    |entry, arguments| openmp::leave(entry, unnamed(2), arguments) => GOMP_ordered_end;

    |entry, arguments| openmp::set_lock(entry, Patience::Forever, arguments) => omp_set_lock omp_set_nest_lock;
    |entry, arguments| openmp::set_lock(entry, Patience::None, arguments) => omp_test_lock omp_test_nest_lock;
    |entry, arguments| openmp::unset_lock(entry, arguments) => omp_unset_lock omp_unset_nest_lock;
}
