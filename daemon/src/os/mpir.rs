//! The symbols of the MPIR process acquisition interface, by which a debugger of `mpiexec` finds the job's ranks.
//!
//! `build.rs` exports them, and `mpir.c` describes their types. Only a debugger reads them, while this process is stopped.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};

/// `MPIR_PROCDESC`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ProcessEntry {
    pub host_name: *const c_char,
    pub executable_name: *const c_char,
    pub pid: c_int,
}

/// A debugger that starts the job sets it.
#[unsafe(no_mangle)]
static MPIR_being_debugged: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_proctable: AtomicPtr<ProcessEntry> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(no_mangle)]
static MPIR_proctable_size: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_debug_state: AtomicI32 = AtomicI32::new(0);

// These three tell something by being there: this process is no rank, the ranks go on without a debugger's help, and no
// library shows their message queues.
#[unsafe(no_mangle)]
static MPIR_i_am_starter: AtomicI32 = AtomicI32::new(1);
#[unsafe(no_mangle)]
static MPIR_partial_attach_ok: AtomicI32 = AtomicI32::new(1);
#[unsafe(no_mangle)]
static MPIR_ignore_queues: AtomicI32 = AtomicI32::new(1);

/// Its body keeps the compiler from dropping its call or merging it with another function, and the linker from dropping the
/// variables that nothing else refers to.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    std::hint::black_box([&MPIR_i_am_starter, &MPIR_partial_attach_ok, &MPIR_ignore_queues]);
}

pub fn is_being_debugged() -> bool {
    MPIR_being_debugged.load(SeqCst) != 0
}

/// Shows debuggers the table, which is by rank, and lets one stop at the breakpoint. The table and its strings must stay
/// where they are until [`withdraw`].
pub fn publish(table: &[ProcessEntry]) {
    const MPIR_DEBUG_SPAWNED: i32 = 1;

    MPIR_proctable.store(table.as_ptr().cast_mut(), SeqCst);
    MPIR_proctable_size.store(table.len() as i32, SeqCst);
    MPIR_debug_state.store(MPIR_DEBUG_SPAWNED, SeqCst);
    MPIR_Breakpoint();
}

pub fn withdraw() {
    MPIR_proctable_size.store(0, SeqCst);
    MPIR_proctable.store(std::ptr::null_mut(), SeqCst);
}

/// Loads the library that describes the types, if this program lies in a prefix that has it.
pub fn load_types() {
    let program = std::env::current_exe().unwrap_or_default();
    let library = program.with_file_name("../lib/outrigger/liboutrigger-mpir.so").into_os_string();
    if let Ok(library) = CString::new(library.into_vec()) {
        // SAFETY: the name is a C string, and the library has no constructor.
        unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY) };
    }
}
