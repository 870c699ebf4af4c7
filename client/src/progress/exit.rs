//! Tidies up as a process under Valgrind exits, so that none of the library's memory is reported as lost.
//!
//! The engine outlives the last session, as another may be opened. But Valgrind takes a hash table for possibly lost, as
//! it does the memory of a thread that has not ended.

use std::sync::atomic::Ordering::SeqCst;

use super::{ENGINE, enter};
use crate::base::process::{Process, is_forked};
use crate::base::threads::{IS_UNDER_VALGRIND, join_all};

/// It runs after the program's exit handlers, any of which may finalize MPI.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = tidy_up;

extern "C" fn tidy_up() {
    let is_idle = ENGINE.get().is_some_and(|engine| engine.held_here().is_none());
    let has_finalized = |process: &Process| process.block.open().load(SeqCst) == 0;
    if is_idle && !is_forked() && *IS_UNDER_VALGRIND && Process::running().is_ok_and(has_finalized) {
        let _ = std::panic::catch_unwind(|| {
            join_all();
            let mut engine = enter();
            engine.objects.drop_index();
            (engine.messages, engine.faults, engine.lifecycle) = Default::default();
            engine.leave_quickly();
        });
    }
}
