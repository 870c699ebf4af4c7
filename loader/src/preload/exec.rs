//! The hooks at `exec`, `posix_spawn`, `system` and `popen`. They refuse a program whose MPI can't be replaced, and
//! keep the loader in the environment of one whose wrapper has set `LD_PRELOAD` anew or cleared all.
//!
//! libc's own calls among these functions can't be hooked, so each needs its own.

use alloc::vec::Vec;
use alloc::{format, vec};
use core::arch::naked_asm;
use core::ffi::c_void;

use super::job::Job;
use super::loaded::environ;
use super::next::Next;
use super::strings::{Array, Environment, assignment, sets, string};
use crate::program::{self, Verdict};
use crate::sys::Status;
use crate::variables::{self, ABI, CLEARED, DAEMON, LIBRARY_PATH, OF_RANK, PRELOAD, PROC, SANITIZER};

const WORD: usize = size_of::<usize>();

/// The variables to change. An empty value removes one.
type Changes = Vec<(&'static str, Vec<u8>)>;

/// How a call names its program.
#[derive(Clone, Copy)]
enum Target {
    Path(*const u8),
    /// To be sought on the `PATH`.
    Name(*const u8),
    Descriptor(i32),
}

/// Has `start` start the program with the variables that it should have.
///
/// # Safety
/// The target's string and the variables must be valid.
unsafe fn launch(target: Target, given: Array, start: impl FnOnce(Array) -> i32) -> i32 {
    let Some(job) = Job::current() else { return start(given) };
    // SAFETY: the caller's.
    let (environment, path) = unsafe {
        let path = match target {
            Target::Path(path) => string(path).map(Vec::from),
            Target::Name(name) => {
                string(name).and_then(|name| program::locate(name, Environment::new(environ()).get("PATH")))
            }
            Target::Descriptor(number) => Some(format!("/proc/self/fd/{number}").into()),
        };
        (Environment::new(given), path)
    };
    let changes = path.map(|path| changes(job, &path, environment)).unwrap_or_default();
    if changes.is_empty() {
        return start(given);
    }
    let added = changes.iter().map(|(name, value)| 1 + (name.len() + value.len() + 2).div_ceil(WORD));
    let words = environment.entries().count() + added.sum::<usize>() + 1;
    // After `vfork`, memory that is held at the `exec` is lost to the parent, unless it is on the stack.
    let start = |room: &mut [usize]| start(lay_out(environment, changes, room));
    match words {
        ..=256 => on_stack::<256>(start),
        257..=1024 => on_stack::<1024>(start),
        1025..=4096 => on_stack::<4096>(start),
        _ => start(&mut vec![0; words]),
    }
}

#[inline(never)]
fn on_stack<const WORDS: usize>(start: impl FnOnce(&mut [usize]) -> i32) -> i32 {
    start(&mut [0; WORDS])
}

/// Puts the changed array of variables at the start of `room`, and the new entries at its end.
fn lay_out(environment: Environment<'_>, changes: Changes, mut room: &mut [usize]) -> Array {
    let kept = environment.entries().filter(|entry| !changes.iter().any(|(name, _)| sets(entry, name)));
    let mut array: Vec<_> = kept.map(|entry| entry.as_ptr().expose_provenance()).collect();
    for (name, value) in changes.iter().filter(|(_, value)| !value.is_empty()) {
        let (entry, place) = (assignment(name, value), room.len());
        let (rest, place) = room.split_at_mut(place - entry.len().div_ceil(WORD));
        // SAFETY: the place has enough words for the entry.
        unsafe { place.as_mut_ptr().cast::<u8>().copy_from(entry.as_ptr(), entry.len()) };
        array.push(place.as_ptr().expose_provenance());
        room = rest;
    }
    array.push(0);
    room[..array.len()].copy_from_slice(&array);
    room.as_ptr().cast()
}

fn changes(job: &Job, path: &[u8], environment: Environment<'_>) -> Changes {
    let (daemon, value) = (environment.get(DAEMON), |name| environment.get(name).unwrap_or_default());
    let mut changes = Vec::new();
    let mut set = |name, new: Vec<u8>| changes.extend((new != value(name)).then_some((name, new)));
    let undone = || {
        [
            (PRELOAD, variables::without_loader(value(PRELOAD))),
            (LIBRARY_PATH, variables::without_folders(value(LIBRARY_PATH), &job.prefix)),
        ]
    };
    if value(ABI).eq_ignore_ascii_case(b"none") {
        undone().into_iter().for_each(|(name, new)| set(name, new));
        return changes;
    }
    // A daemon that runs within a rank has prepared the ranks of its own job.
    if daemon.is_some() && daemon != job.rank.as_ref().map(|(own, _)| &**own) {
        return changes;
    }
    // A container may not have it.
    let has_loader = Status::of(&job.prefix.loader()).is_some();
    let Verdict { obstacle, rejects_loader, has_sanitizer_options, is_launcher, preloads } =
        program::examine(path, has_loader.then_some(&job.prefix), value(LIBRARY_PATH));
    obstacle.inspect(|obstacle| job.refuse(obstacle));
    // Outside a rank, the user has preloaded the loader for the launcher's own tasks.
    if is_launcher && job.rank.is_some() {
        let removed = OF_RANK.map(|name| (name, Vec::new()));
        undone().into_iter().chain(removed).for_each(|(name, new)| set(name, new));
        return changes;
    }
    if has_sanitizer_options {
        set(SANITIZER, variables::with_any_order(value(SANITIZER)));
    }
    if rejects_loader || !has_loader {
        set(PRELOAD, variables::without_loader(value(PRELOAD)));
    } else {
        let is_cleared = daemon.is_none() || environment.get(PROC).is_none();
        if let Some((own, proc)) = job.rank.as_ref().filter(|_| is_cleared && job.has_other_ranks) {
            set(CLEARED, [&**own, b" ", proc].concat());
        }
        if !is_cleared || job.has_other_ranks {
            let list = variables::with_loader(value(PRELOAD), &job.prefix);
            match preloads {
                Some(preloads) => {
                    preloads.variables(&list).into_iter().for_each(|(name, new)| set(name, new))
                }
                None => set(PRELOAD, list),
            }
            set(LIBRARY_PATH, variables::with_folders(value(LIBRARY_PATH), &job.prefix));
        }
    }
    changes
}

/// Defines a function of libc whose last argument is the environment.
macro_rules! hook {
    ($name:ident($($argument:ident: $kind:ty),*) runs $target:expr) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        unsafe extern "C" fn $name($($argument: $kind,)* variables: Array) -> i32 {
            static NEXT: Next = Next::new(stringify!($name));
            // SAFETY: that is its type, and the arguments are the program's own.
            unsafe {
                let next = NEXT.get::<unsafe extern "C" fn($($kind,)* Array) -> i32>();
                launch($target, variables, |variables| next($($argument,)* variables))
            }
        }
    };
}

type Opaque = *const c_void;

hook!(execve(path: *const u8, args: Array) runs Target::Path(path));
hook!(execvpe(name: *const u8, args: Array) runs Target::Name(name));
hook!(fexecve(number: i32, args: Array) runs Target::Descriptor(number));
hook!(posix_spawn(pid: Opaque, path: *const u8, actions: Opaque, options: Opaque, args: Array) runs Target::Path(path));
hook!(posix_spawnp(pid: Opaque, name: *const u8, actions: Opaque, options: Opaque, args: Array) runs Target::Name(name));

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn execv(path: *const u8, args: Array) -> i32 {
    // SAFETY: the arguments are the program's own.
    unsafe { execve(path, args, environ()) }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn execvp(name: *const u8, args: Array) -> i32 {
    // SAFETY: the arguments are the program's own.
    unsafe { execvpe(name, args, environ()) }
}

/// The command with the changes to the variables before it, if there are any. The shell that runs it gets libc's
/// `environ`, which other threads may be reading.
///
/// # Safety
/// The command must be valid or null.
#[inline(never)]
unsafe fn amended(command: *const u8) -> Option<Vec<u8>> {
    // SAFETY: the caller's. Like libc, we take the variables not to change meanwhile.
    let (command, environment) = unsafe { (string(command)?, Environment::new(environ())) };
    let changes = Some(changes(Job::current()?, b"/bin/sh", environment)).filter(|all| !all.is_empty())?;
    let statements = changes.iter().flat_map(|(name, value)| {
        let quoted = value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
        match value.is_empty() {
            true => [b"unset ", name.as_bytes(), b"; "].concat(),
            false => [b"export ", name.as_bytes(), b"='", &quoted, b"'; "].concat(),
        }
    });
    Some(statements.chain(command.iter().copied()).chain([0]).collect())
}

/// Defines a function of libc whose first argument is a command for the shell.
macro_rules! shell_hook {
    ($name:ident($($argument:ident: $kind:ty),*) -> $result:ty) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        unsafe extern "C" fn $name(command: *const u8, $($argument: $kind),*) -> $result {
            static NEXT: Next = Next::new(stringify!($name));
            // SAFETY: that is its type, and the arguments are the program's own.
            unsafe {
                let next = NEXT.get::<unsafe extern "C" fn(*const u8, $($kind),*) -> $result>();
                next(amended(command).as_ref().map_or(command, Vec::as_ptr), $($argument),*)
            }
        }
    };
}

shell_hook!(system() -> i32);
shell_hook!(popen(mode: *const u8) -> Opaque);

/// `execle`, whose environment follows the null after its arguments.
unsafe extern "C" fn execve_in_one(path: *const u8, args: Array) -> i32 {
    // SAFETY: the arguments are the program's own.
    unsafe {
        let count = (0..).take_while(|&index| !args.add(index).read().is_null()).count();
        execve(path, args, args.add(count + 1).read().cast())
    }
}

/// Defines a function that takes a list of arguments. It puts those in registers below those on the stack, which
/// makes an array of them.
macro_rules! listed {
    ($name:ident => $with_array:ident) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp", "push rax",
                "call {}",
                "pop rcx", "add rsp, 40", "push rcx", "ret",
                sym $with_array,
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x30, x1, [sp, -64]!", "stp x2, x3, [sp, 16]", "stp x4, x5, [sp, 32]", "stp x6, x7, [sp, 48]",
                "add x1, sp, 8",
                "bl {}",
                "ldr x30, [sp], 64", "ret",
                sym $with_array,
            );
        }
    };
}

listed!(execl => execv);
listed!(execlp => execvp);
listed!(execle => execve_in_one);
