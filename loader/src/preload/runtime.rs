//! What compiled code expects of libc and of `std`. None of it is exported, or it would replace the program's.
//!
//! The accesses are volatile, so that the compiler does not turn each loop into a call of itself.

#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    fail()
}

extern "C" fn fail() -> ! {
    crate::sys::write_error(b"outrigger: the loader has failed; --abi none runs a job without it\n");
    crate::sys::exit(crate::refusal::STATUS)
}

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    for step in 0..length {
        let at = if to.addr() <= from.addr() { step } else { length - 1 - step };
        // SAFETY: as for `memmove`.
        unsafe { to.add(at).write_volatile(from.add(at).read_volatile()) };
    }
    to
}

unsafe extern "C" fn fill(to: *mut u8, byte: i32, length: usize) -> *mut u8 {
    // SAFETY: as for `memset`.
    (0..length).for_each(|at| unsafe { to.add(at).write_volatile(byte as u8) });
    to
}

unsafe extern "C" fn compare(one: *const u8, other: *const u8, length: usize) -> i32 {
    // SAFETY: as for `memcmp`.
    let byte = |bytes: *const u8, at| i32::from(unsafe { bytes.add(at).read_volatile() });
    (0..length).map(|at| byte(one, at) - byte(other, at)).find(|&difference| difference != 0).unwrap_or(0)
}

unsafe extern "C" fn measure(string: *const u8) -> usize {
    // SAFETY: as for `strlen`.
    (0..).take_while(|&at| unsafe { string.add(at).read_volatile() } != 0).count()
}

macro_rules! hidden {
    ($($name:literal = $function:ident),*) => {$(
        #[cfg(preload)]
        core::arch::global_asm!(
            concat!(".globl ", $name, "\n.hidden ", $name, "\n.text\n.balign 4\n", $name, ":"),
            #[cfg(target_arch = "x86_64")]
            "jmp {0}",
            #[cfg(target_arch = "aarch64")]
            "b {0}",
            sym $function,
        );
    )*};
}

hidden!("memcpy" = copy, "memmove" = copy, "memset" = fill, "memcmp" = compare, "bcmp" = compare);
hidden!("strlen" = measure, "rust_eh_personality" = fail, "_Unwind_Resume" = fail);

// The compiler's atomics ask which instructions the processor has, and are content with none.
#[cfg(all(preload, target_arch = "aarch64"))]
mod aarch64 {
    use super::fail;

    extern "C" fn nothing() -> usize {
        0
    }

    hidden!("getauxval" = nothing, "__getauxval" = nothing);
    hidden!("__stack_chk_guard" = nothing, "__stack_chk_fail" = fail);
}
