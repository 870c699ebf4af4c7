//! The hook at `dlopen`. It reads the files that the call is about to load, and loads our libraries for them first.

use alloc::format;
use alloc::vec::Vec;
use core::arch::naked_asm;
use core::cell::RefCell;

use super::choice::{Choice, program};
use super::job::{Job, fail};
use super::loaded::{Loaded, Objects};
use super::next::{Next, with_objects};
use super::strings::string;
use crate::bytes::{file_name, folders, text};
use crate::elf::Object;
use crate::search::{RunPaths, Search, expand};
use crate::sys::{Status, terminated};
use crate::{Family, names, needs};

const RTLD_LAZY: i32 = 1;
const RTLD_NOLOAD: i32 = 4;
const RTLD_GLOBAL: i32 = 0x100;

static DLOPEN: Next = Next::new("dlopen");
static DLERROR: Next = Next::new("dlerror");

/// The real one takes its run path and its namespace from the address to which it returns. So this jumps to it.
#[cfg_attr(preload, unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn dlopen(name: *const u8, flags: i32) -> *const Loaded {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]", "push rsi", ".cfi_adjust_cfa_offset 8",
        "call {}",
        "pop rsi", ".cfi_adjust_cfa_offset -8", "mov rdi, rax", "jmp rdx",
        ".cfi_endproc",
        sym prepare,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "mov x2, x30", "stp x1, x30, [sp, -16]!", ".cfi_adjust_cfa_offset 16", ".cfi_offset x30, -8",
        "bl {}",
        "mov x16, x1", "ldp x1, x30, [sp], 16", ".cfi_adjust_cfa_offset -16", ".cfi_restore x30", "br x16",
        ".cfi_endproc",
        sym prepare,
    );
}

/// It is returned in two registers.
#[repr(C)]
struct Jump {
    name: *const u8,
    dlopen: usize,
}

unsafe extern "C" fn prepare(name: *const u8, flags: i32, caller: usize) -> Jump {
    // SAFETY: it is the argument of `dlopen`.
    let wanted = unsafe { string(name) }.filter(|wanted| !wanted.is_empty());
    let instead = Job::current().zip(wanted).and_then(|(job, wanted)| serve(job, wanted, flags, caller));
    Jump { name: instead.unwrap_or(name), dlopen: DLOPEN.address() }
}

/// Returns the name to open in place of `wanted`, if that is itself a library that we replace.
fn serve(job: &Job, wanted: &[u8], flags: i32, caller: usize) -> Option<*const u8> {
    if flags & RTLD_NOLOAD != 0 {
        return open(&job.prefix.replacement(wanted)?, flags).map(|library| library.name);
    }
    let mut choice = Choice::new(job);
    // No file is read under the list's lock. That would stall the exceptions of other threads, and a child that one of
    // them forks meanwhile would find the lock taken for good.
    let (loaded, caller) = with_objects(|objects| {
        let loaded: Vec<Vec<u8>> = objects.iter().map(|object| object.known_as().into()).collect();
        (loaded, run_paths(objects, caller, wanted))
    })?;
    let instead =
        choose(job, &mut choice, &loaded.iter().map(Vec::as_slice).collect::<Vec<_>>(), wanted, caller);
    choice.settle();
    // A profiler that is preloaded need not be linked with an MPI, and then finds only a global one.
    choice.is_global |= !choice.libraries.is_empty()
        && with_objects(|objects| objects.before_loader().skip(1).any(names::wraps_mpi))?;
    let load = |path: &[u8], flags| open(path, flags).unwrap_or_else(|| fail_to_load(path)).name;
    choice.libraries.iter().for_each(|path| _ = load(path, RTLD_LAZY));
    if choice.is_global {
        // One that can't be loaded alone is left to the program's own call.
        choice.profilers.iter().for_each(|path| _ = open(path, RTLD_LAZY | RTLD_GLOBAL));
        choice.libraries.iter().rev().for_each(|path| _ = load(path, RTLD_LAZY | RTLD_GLOBAL));
    }
    instead.map(|path| load(&path, RTLD_LAZY))
}

fn choose(
    job: &Job,
    choice: &mut Choice<'_>,
    loaded: &[&[u8]],
    wanted: &[u8],
    (run_paths, caller): (RunPaths, Vec<u8>),
) -> Option<Vec<u8>> {
    if loaded.contains(&wanted) {
        return None;
    }
    let wanted = &*expand(wanted, &caller);
    // Our folders are left out, to learn what the program would have got.
    let search =
        Search::new(folders(&job.library_path).filter(|folder| !job.prefix.has_folder(folder)).collect());
    let found = search.find(wanted, &run_paths);
    if found.is_none() && wanted.contains(&b'/') {
        return None;
    }
    let name = found.as_ref().and_then(|(_, file)| file.soname()).unwrap_or(file_name(wanted));
    let ours = match file_name(wanted) {
        // This name tells no ABI.
        b"libmpi.so" => (job.family.or_else(|| family_in_use(job, loaded)))
            .or(found.is_none().then_some(Family::Mpich))
            .map(|family| job.prefix.library(family)),
        _ => None,
    };
    let forced = || job.family.filter(|_| found.is_some() && names::is_mpi(name));
    let ours = ours.or_else(|| job.prefix.replacement(name)).or_else(|| Some(job.prefix.library(forced()?)));
    if let Some(ours) = ours.filter(|path| Status::of(path).is_some()) {
        choice.load(ours.clone());
        return Some(ours);
    }
    let name = name.to_vec();
    let (path, file) = found?;
    let (run_paths, mut has_fortran) = (run_paths.then(&file, &path), names::is_fortran(&name));
    choice.profilers.extend(names::is_profiler(&file).then_some(path));
    if !choice.consider(&name, &file) {
        let choice = RefCell::new(&mut *choice);
        let is_wanted = |name: &[u8]| {
            has_fortran |= names::is_fortran(name);
            !loaded.contains(&name) && !choice.borrow_mut().replace(name)
        };
        needs::walk(&search, (file, run_paths), is_wanted, |name, path, library| {
            let mut choice = choice.borrow_mut();
            choice.profilers.extend(names::is_profiler(library).then(|| path.into()));
            !choice.consider(name, library)
        });
    }
    choice.is_global |= has_fortran;
    match family_in_use(job, loaded).map(|family| job.prefix.library(family)) {
        Some(ours) if has_fortran && Status::of(&ours).is_some() => choice.load(ours),
        Some(_) => choice.note_own(),
        None => {}
    }
    None
}

/// The run paths for a call from this address, and the path of the object that makes it.
fn run_paths(objects: Objects<'_>, caller: usize, wanted: &[u8]) -> (RunPaths, Vec<u8>) {
    let Some(main) = objects.iter().next() else { return Default::default() };
    let has_origin = main.rpath().or(main.runpath()).is_some() || wanted.starts_with(b"$");
    let program = if has_origin { program() } else { Vec::new() };
    let of_main = RunPaths::default().then(main, &program);
    match objects.at(caller).filter(|caller| !core::ptr::eq(*caller, main)) {
        Some(caller) => (of_main.then(caller, caller.path()), caller.path().into()),
        None => (of_main, program),
    }
}

fn family_in_use(job: &Job, loaded: &[&[u8]]) -> Option<Family> {
    Family::ALL.into_iter().find(|&family| loaded.contains(&file_name(&job.prefix.library(family))))
}

/// The library is never closed.
fn open(path: &[u8], flags: i32) -> Option<&'static Loaded> {
    // SAFETY: that is its type, and its handle is the library's entry in the list.
    unsafe {
        DLOPEN.get::<unsafe extern "C" fn(*const u8, i32) -> *const Loaded>()(
            terminated(path).as_ptr(),
            flags,
        )
        .as_ref()
    }
}

fn fail_to_load(path: &[u8]) -> ! {
    // SAFETY: that is its type, and the string lasts until its next call.
    let cause = unsafe { string(DLERROR.get::<unsafe extern "C" fn() -> *const u8>()()) };
    fail(&format!("can't load '{}': {}", text(path), text(cause.unwrap_or_default())))
}
