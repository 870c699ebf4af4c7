//! The hooks at a process's start and end.
//!
//! A program whose run path has led to its own MPI is started again, before any of its code has run, with
//! [`Preloads`].

use alloc::format;
use alloc::vec::Vec;
use core::ffi::c_char;

use super::choice::{Choice, program};
use super::heap;
use super::job::{Job, fail};
use super::loaded::{Loaded, Objects, environ};
use super::strings::{Array, Environment, assignment, sets, string};
use crate::bytes::{file_name, find, folder_of, join, number, text};
use crate::preloads::{MARK, PRELOADED_FOR, is_listable};
use crate::sys::{self, Descriptor};
use crate::variables::{ANY_ORDER, PRELOAD};
use crate::{Preloads, names};

#[cfg_attr(preload, used, unsafe(link_section = ".init_array"))]
static START: unsafe extern "C" fn(i32, Array, Array) = start;

#[cfg_attr(preload, used, unsafe(link_section = ".fini_array"))]
static END: extern "C" fn() = end;

#[cfg_attr(preload, unsafe(no_mangle))]
extern "C" fn __asan_default_options() -> *const c_char {
    ANY_ORDER.as_ptr()
}

unsafe extern "C" fn start(_: i32, _: Array, variables: Array) {
    // SAFETY: the process is starting, so nothing else runs. glibc passes the variables, and musl has set `environ`.
    let (objects, environment) = unsafe {
        (Objects::new(), Environment::new(if environ().is_null() { variables } else { environ() }))
    };
    let Some(loader) = objects.onward_from_loader().next() else { return };
    let awaited =
        environment.get(PRELOADED_FOR).filter(|path| !path.is_empty()).map(|path| path == program());
    // Valgrind's launcher runs between the two starts.
    if awaited == Some(false) {
        return;
    }
    let Some(job) = Job::read(loader.path(), environment).map(Job::install) else { return };
    // SAFETY: only the job is allocated.
    unsafe { heap::keep_all() };
    if awaited.is_some() {
        // SAFETY: the variables are on the stack, and nothing borrows them.
        return unsafe { forget_preloads(environment) };
    }
    let (mut choice, mut last) = (Choice::new(job), 0);
    for (index, object) in
        objects.iter().enumerate().skip(1).filter(|(_, object)| !core::ptr::eq(*object, loader))
    {
        let name = object.known_as();
        if job.prefix.owns(object.path(), name) {
            choice.note_own();
            last = index;
        } else if choice.replace(name) || choice.consider(name, object) || names::implements_mpi(object) {
            last = index;
        }
    }
    choice.settle();
    if !choice.libraries.is_empty() {
        // A profiler that came before the program's MPI must come before ours.
        let is_profiler = |object: &&Loaded| {
            let name = object.known_as();
            job.prefix.replacement(name).is_none() && !names::is_mpi(name) && names::wraps_mpi(*object)
        };
        let profilers = objects.iter().take(last).skip(1).filter(is_profiler).map(Loaded::path);
        start_again(environment, profilers.chain(choice.libraries.iter().rev().map(Vec::as_slice)));
    }
}

/// Restores the variables for this process's children. Entries can't be removed, as Go finds what lies behind them by
/// counting.
///
/// # Safety
/// The variables must be writable.
unsafe fn forget_preloads(environment: Environment<'_>) {
    let cut = |name, from: fn(&[u8]) -> Option<usize>| {
        let (start, length) = environment.get(name).and_then(|value| Some((from(value)?, value.len())))?;
        // SAFETY: the caller's. The zeros stay within the value.
        environment
            .place(name)
            .map(|value| unsafe { value.cast_mut().add(start).write_bytes(0, length - start) })
    };
    cut(PRELOAD, |list| find(list, MARK));
    cut(PRELOADED_FOR, |_| Some(0));
}

fn start_again<'a>(environment: Environment<'_>, libraries: impl Iterator<Item = &'a [u8]>) -> ! {
    let listable = |path: &[u8]| {
        let alias = if is_listable(path) { None } else { sys::alias_of(folder_of(path)) };
        alias.map_or_else(|| path.into(), |folder| join(&folder, file_name(path)))
    };
    let preloads = Preloads { program: program(), libraries: libraries.map(listable).collect() };
    let added = preloads.variables(environment.get(PRELOAD).unwrap_or_default());
    let added = added.map(|(name, value)| assignment(name, &value));
    let kept = environment.entries().filter(|entry| !sets(entry, PRELOAD) && !sets(entry, PRELOADED_FOR));
    let variables = kept.chain(added.iter().map(Vec::as_slice));
    // These are the arguments even of a dynamic linker that was run as a command.
    if let Some(args) = Descriptor::open(b"/proc/self/cmdline").and_then(|file| file.read_all()) {
        have_valgrind_follow();
        sys::execute(&own_name(), args.split_inclusive(|&byte| byte == 0), variables);
    }
    fail(&format!("can't start '{}' again with Outrigger's library; is /proc mounted?", text(&program())))
}

/// The name by which this executable was started, which `ps` shows. That of a script would start it twice.
fn own_name() -> Vec<u8> {
    const AT_EXECFN: usize = 31;
    let given = || {
        let vector = Descriptor::open(b"/proc/self/auxv")?.read_all()?;
        let entry = vector.chunks_exact(16).find(|entry| number(entry, 0, 8) == Some(AT_EXECFN))?;
        // SAFETY: the kernel has put the string on the stack.
        unsafe { string(number(entry, 8, 8)? as _) }
    };
    let program = program();
    match given().filter(|name| sys::is_same_file(name, &program)) {
        Some(name) => name.into(),
        None if sys::is_executable(&program) => program,
        None => b"/proc/self/exe".into(),
    }
}

/// Valgrind would let the program go at its `exec`. This is its client request to change an option.
fn have_valgrind_follow() {
    let request = [0x1203, c"--trace-children=yes".as_ptr().expose_provenance(), 0, 0, 0, 0];
    // SAFETY: the rotations add up to none, so on a processor this changes nothing. Valgrind only reads the request.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &request, inout("rdx") 0_usize => _);
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61",
            "orr x10, x10, x10", in("x4") &request, inout("x3") 0_usize => _);
    }
}

/// Catches an MPI that has come in unseen, as by the `dlopen` of a library that binds to libc directly.
extern "C" fn end() {
    let Some(job) = Job::current().filter(|job| job.has_other_ranks) else { return };
    // SAFETY: the dynamic linker unloads nothing while it runs destructors at the exit.
    let libraries = || unsafe { Objects::new() }.iter().filter(|object| names::is_mpi(object.path()));
    let is_served = libraries().any(|object| job.prefix.owns(object.path(), object.known_as()));
    if let Some(stray) = libraries().next().filter(|_| !is_served) {
        let (program, path) = (program(), text(stray.path()));
        job.refuse(&format!("'{}' has loaded {path} in a way that Outrigger can't follow", text(&program)));
    }
}
