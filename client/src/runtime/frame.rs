//! What one run of a [schedule](super::ScheduleOf) owns. It outlives the schedule's future and all of its steps, so
//! no step can touch scratch memory that is gone.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::cmp::Reverse;
use std::sync::Arc;

use super::offload::Offloaded;
use super::{Driver, Token};
use crate::base::buffer::Scratch;
use crate::base::object::Object;
use crate::base::process;

/// So many blocks of scratch are kept for the next schedule, up to so many bytes in all. The C library may give long ones back
/// to the system, and the next schedule would then wait for each page.
const SPARE_BLOCKS: usize = 4;
const SPARE_BYTES: usize = 2 << 20;
/// A sparse block is kept only up to here.
const SPARE_SPARSE_BYTES: usize = 16 << 10;

/// What most schedules do without.
#[derive(Default)]
pub(super) struct FrameArena {
    /// Scratch that is not in use. None is freed before the schedule ends.
    pub scratch: Vec<Scratch>,
    pub kept: Vec<Vec<u8>>,
    /// Steps that were dropped, and were still quiescing then.
    pub quiescing: Vec<Token>,
    /// What a blocking schedule wants its thread to do outside the lock.
    pub offloaded: Option<Offloaded>,
}

pub(super) struct Frame<E: Driver> {
    pub engine: &'static RefCell<E>,
    /// Whether a thread of the program is waiting for just this.
    pub is_blocking: bool,
    /// The tag that a persistent collective took when it was made.
    pub persistent_tag: Option<i32>,
    /// How many steps have started, and have been neither completed nor dropped.
    pub open_steps: Cell<u32>,
    /// The object that a constructor is building.
    pub child: OnceCell<Arc<Object>>,
    arena: RefCell<Option<Box<FrameArena>>>,
}

impl<E: Driver> Frame<E> {
    #[inline(always)]
    pub fn new(engine: &'static RefCell<E>, is_blocking: bool, persistent_tag: Option<i32>) -> Frame<E> {
        let (open_steps, child, arena) = Default::default();
        Frame { engine, is_blocking, persistent_tag, open_steps, child, arena }
    }

    #[inline(always)]
    pub fn has_arena(&self) -> bool {
        self.arena.borrow().is_some()
    }

    #[inline]
    pub fn arena(&self) -> RefMut<'_, FrameArena> {
        let spare = || self.engine.borrow_mut().spare_arena.take().unwrap_or_default();
        RefMut::map(self.arena.borrow_mut(), |arena| &mut **arena.get_or_insert_with(spare))
    }

    #[inline(never)]
    fn release(&self, mut arena: Box<FrameArena>) {
        let mut engine = self.engine.borrow_mut();
        if !arena.quiescing.is_empty() {
            let scratch = Arc::new((std::mem::take(&mut arena.scratch), std::mem::take(&mut arena.kept)));
            arena.quiescing.drain(..).for_each(|step| engine.outlast_step(step, Box::new(scratch.clone())));
        }
        let (mut blocks, mut room) = (0, SPARE_BYTES);
        arena.scratch.sort_unstable_by_key(|scratch| Reverse(scratch.bytes()));
        arena.scratch.retain(|scratch| {
            let most =
                if matches!(scratch, Scratch::Sparse(_)) { SPARE_SPARSE_BYTES.min(room) } else { room };
            let is_kept = blocks < SPARE_BLOCKS && scratch.bytes() <= most;
            if is_kept {
                (blocks, room) = (blocks + 1, room - scratch.bytes());
            }
            is_kept
        });
        (arena.kept, arena.offloaded) = Default::default();
        engine.spare_arena = Some(arena);
    }
}

impl<E: Driver> Drop for Frame<E> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.open_steps.get() != 0 {
            process::fail(format_args!("internal error: a step was leaked, and would outlive its buffer"), 1);
        }
        if let Some(arena) = self.arena.get_mut().take() {
            self.release(arena);
        }
    }
}
