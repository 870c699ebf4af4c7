//! Leaves the stack of a thread that crashes in the rank's shared memory, for `mpiexec` to print.
//!
//! Only signals that have no handler are taken. The process then dies of the signal as it would have, and its core shows the
//! place of the fault. The handler does not allocate. It may fault itself, on a stack that has been overwritten: it then runs
//! a second time, leaves the frames that it has, and dies of the first signal.

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::{env, mem, ptr};

use outrigger_proto::shm::CrashPage;
use outrigger_proto::stack::{CodeAddress, CodeFile, Crash, DEPTH};
use smallvec::SmallVec;

use crate::base::loaded::find_in_place;
use crate::base::process::Process;
use crate::base::settings::BACKTRACE;
use crate::base::unwind::walk_interrupted;

const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

/// The stack that the handler needs, with room to spare.
const HANDLER_BYTES: usize = 32 << 10;
/// A fault so near the stack pointer is taken for an overflow.
const NEAR: usize = 64 << 10;
/// For how many seconds a second thread that crashes lets the first go on.
const SECOND_WAITS: u32 = 2;

/// Where the handler runs in the thread that has started MPI, whose own stack may be used up. Only the kernel refers to it.
static mut SIGNAL_STACK: [u8; 4 * HANDLER_BYTES] = [0; _];

/// What the handler could not find out without allocating.
struct CrashContext {
    /// A forked child has another, and no shared memory.
    pid: u32,
    page: CrashPage,
    program: CString,
    directory: Vec<u8>,
}

static PREPARED: OnceLock<CrashContext> = OnceLock::new();

/// The thread that has crashed first, and its signal.
static THREAD: AtomicI32 = AtomicI32::new(0);
static SIGNAL: AtomicI32 = AtomicI32::new(0);
static FAULT: OnceLock<usize> = OnceLock::new();
static STACK_POINTER: AtomicUsize = AtomicUsize::new(0);
static FRAMES: [AtomicUsize; DEPTH] = [const { AtomicUsize::new(0) }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static IS_WRITING: AtomicBool = AtomicBool::new(false);

/// Call it once, as the process joins its job.
pub(crate) fn catch_crashes(process: &Process) {
    if BACKTRACE.get() == 0 {
        return;
    }
    let [program, directory] = [env::current_exe(), env::current_dir()]
        .map(|path| path.unwrap_or_default().into_os_string().into_vec());
    let (page, program) = (process.block.crash_page(), CString::new(program).unwrap_or_default());
    PREPARED.get_or_init(|| CrashContext { pid: std::process::id(), page, program, directory });
    for signal in SIGNALS.into_iter().filter(|&signal| action_of(signal).sa_sigaction == libc::SIG_DFL) {
        let on_stack = if signal == libc::SIGSEGV { libc::SA_ONSTACK } else { 0 };
        set_action(signal, on_crash as *const () as usize, libc::SA_SIGINFO | libc::SA_NODEFER | on_stack);
        if on_stack != 0 && signal_stack().ss_flags & libc::SS_DISABLE != 0 {
            let stack = libc::stack_t {
                ss_sp: (&raw mut SIGNAL_STACK).cast(),
                ss_flags: 0,
                ss_size: 4 * HANDLER_BYTES,
            };
            // SAFETY: the memory is there for good, and serves no other thread.
            unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
        }
    }
}

extern "C" fn on_crash(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // A handler that the program has set since may call the one that it has replaced, and with any arguments.
    let action = action_of(signal);
    let is_from_kernel =
        action.sa_sigaction == on_crash as *const () as usize && action.sa_flags & libc::SA_SIGINFO != 0;
    // SAFETY: the kernel passes valid details.
    let info = is_from_kernel.then(|| unsafe { &*info });
    let fault = info.filter(|info| will_recur(signal, info.si_code));
    let thread = rustix::thread::gettid().as_raw_pid();
    if let Some(prepared) = PREPARED.get().filter(|prepared| prepared.pid == std::process::id()) {
        match THREAD.compare_exchange(0, thread, SeqCst, SeqCst) {
            Ok(_) if has_room() => {
                SIGNAL.store(signal, SeqCst);
                if let Some(info) = fault.filter(|_| matches!(signal, libc::SIGSEGV | libc::SIGBUS)) {
                    // SAFETY: the details of these signals have an address.
                    FAULT.get_or_init(|| unsafe { info.si_addr() }.addr());
                }
                if FAULT.get() == Some(&0) {
                    // SAFETY: only the kernel's call has a fault, and it passes a valid context.
                    take_stack_past_null(unsafe { &mut *context.cast() });
                } else {
                    take_stack(0);
                }
                write(prepared);
            }
            Ok(_) => {}
            Err(first) if first == thread && SIGNAL.load(SeqCst) != 0 => {
                write(prepared);
                return die(SIGNAL.load(SeqCst), libc::SIG_UNBLOCK);
            }
            // SAFETY: a signal handler may call it.
            Err(_) => _ = unsafe { libc::sleep(SECOND_WAITS) },
        }
    }
    if fault.is_some() {
        set_action(signal, libc::SIG_DFL, 0);
    } else {
        // A signal that is blocked comes as the handler returns, and so at the place of the first.
        die(signal, if is_from_kernel { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK });
    }
}

/// Whether the signal is of an instruction that will raise it again when it is resumed.
fn will_recur(signal: c_int, code: c_int) -> bool {
    (1..libc::SI_KERNEL).contains(&code) && (signal, code) != (libc::SIGBUS, libc::BUS_MCEERR_AO)
}

/// A signal stack of someone else's may be small, and may have no guard page.
fn has_room() -> bool {
    let stack = signal_stack();
    stack.ss_flags & libc::SS_ONSTACK == 0 || (&raw const stack).addr() - stack.ss_sp.addr() >= HANDLER_BYTES
}

/// The unwinder finds no way on from a call through a null pointer. So it is shown the caller as the one that was interrupted.
#[cfg(target_arch = "x86_64")]
fn take_stack_past_null(context: &mut libc::ucontext_t) {
    const IP: usize = libc::REG_RIP as usize;
    const SP: usize = libc::REG_RSP as usize;

    let registers = &raw mut context.uc_mcontext.gregs;
    // SAFETY: the registers are the context's, which the unwinder reads behind the compiler's back. The call has just left
    // its return address on the stack.
    unsafe {
        let real = registers.read();
        if real[IP] != 0 {
            return take_stack(0);
        }
        let mut shown = real;
        (shown[IP], shown[SP]) = ((real[SP] as *const i64).read_unaligned().wrapping_sub(1), real[SP] + 8);
        COUNT.store(1, SeqCst);
        registers.write_volatile(shown);
        take_stack(1);
        registers.write_volatile(real);
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn take_stack_past_null(_: &mut libc::ucontext_t) {
    take_stack(0);
}

/// Leaves the frames before `first` as they are.
#[inline(never)]
fn take_stack(first: usize) {
    walk_interrupted(|number, frame| {
        if number == 0 {
            STACK_POINTER.store(frame.stack_pointer, SeqCst);
        }
        if let Some(slot) = FRAMES.get(first + number) {
            slot.store(frame.address, SeqCst);
            COUNT.store(first + number + 1, SeqCst);
        }
    });
}

#[inline(never)]
fn write(prepared: &CrashContext) {
    if IS_WRITING.swap(true, SeqCst) {
        return;
    }
    let mut crash = Crash {
        signal: SIGNAL.load(SeqCst),
        address: FAULT.get().map(|&address| address as u64),
        is_stack_overflow: FAULT
            .get()
            .is_some_and(|address| address.abs_diff(STACK_POINTER.load(SeqCst)) < NEAR),
        directory: &prepared.directory[..],
        files: SmallVec::new(),
        frames: SmallVec::new(),
    };
    for address in FRAMES[..COUNT.load(SeqCst)].iter().map(|frame| frame.load(SeqCst)) {
        // SAFETY: the object has a frame on this thread's stack, so it stays loaded.
        let frame = unsafe { find_in_place(address) }.and_then(|(name, address)| {
            let file = index_of(&mut crash, if name.is_empty() { &prepared.program } else { name })?;
            Some(CodeAddress { file: Some(file), address })
        });
        crash.frames.push(frame.unwrap_or(CodeAddress { file: None, address: address as u64 }));
    }
    prepared.page.write(&mut crash);
}

/// Adds the file unless it is there, or that would allocate.
fn index_of<'a>(crash: &mut Crash<&'a [u8]>, path: &'a CStr) -> Option<u16> {
    let files = &mut crash.files;
    let index = files.iter().position(|file| file.path == path.to_bytes()).unwrap_or(files.len());
    if index == files.len() && index < files.inline_size() {
        let bytes = rustix::fs::stat(path).ok().map(|facts| facts.st_size as u64);
        files.push(CodeFile { path: path.to_bytes(), bytes });
    }
    (index < files.len()).then_some(index as u16)
}

/// Raises a signal with its default action, after blocking or unblocking it.
fn die(signal: c_int, how: c_int) {
    set_action(signal, libc::SIG_DFL, 0);
    // SAFETY: the set is plain data, and a signal handler may make these calls.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(how, &set, ptr::null_mut());
        libc::raise(signal);
    }
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: an action is plain data, and this only reads one.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn set_action(signal: c_int, handler: usize, flags: c_int) {
    // SAFETY: an action is plain data. The handler is the default or `on_crash`, with the flags that it needs.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, flags);
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

fn signal_stack() -> libc::stack_t {
    // SAFETY: the structure is plain data, and this only reads it.
    unsafe {
        let mut stack = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack
    }
}
