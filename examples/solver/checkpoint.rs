//! Checkpoints in memory. Each rank keeps its own strip in a window, and a copy of another rank's.
//!
//! Every checkpoint has a window of its own, so a fault while one is being saved leaves the last one
//! whole. All access is one-sided, so no rank ever waits for another here and the window need not be
//! revoked: it stays readable after the communicator that it came from has been.

use outrigger::window::{LockMode, Window};
use outrigger::{Comm, Info, Result};

use crate::plate::{SIDE, Strip, rows_of};

pub struct Checkpoint {
    window: Window,
    step: usize,
}

/// How many rows there is room for in each half of a rank's part.
fn capacity(ranks: usize) -> usize {
    SIDE.div_ceil(ranks)
}

impl Checkpoint {
    /// It is complete once this has succeeded in every rank.
    pub fn save(comm: &Comm, strip: &Strip) -> Result<Checkpoint> {
        let row_bytes = SIDE * size_of::<f64>();
        let window = Window::allocate(comm, 2 * capacity(comm.size()) * row_bytes, row_bytes, &Info::new())?;
        let checkpoint = Checkpoint { window, step: strip.step() };
        for (keeper, row) in checkpoint.copies(comm.rank()) {
            checkpoint.visit(keeper, |window| window.put(strip.values(), (keeper, row)))?;
        }
        Ok(checkpoint)
    }

    /// Whether the members of `comm` still keep every row.
    pub fn survives_in(&self, comm: &Comm) -> bool {
        (0..self.window.size()).all(|owner| self.copy_in(comm, owner).is_some())
    }

    /// Fetches the rows of a strip, from whichever ranks had them. The checkpoint must survive in `comm`.
    pub fn load(&self, comm: &Comm, strip: &mut Strip) -> Result<()> {
        let (wanted, values) = (strip.rows(), strip.rewind(self.step));
        for owner in 0..self.window.size() {
            let owned = rows_of(owner, self.window.size());
            let rows = wanted.start.max(owned.start)..wanted.end.min(owned.end);
            if !rows.is_empty() {
                let (keeper, first) = self.copy_in(comm, owner).expect("the checkpoint survives");
                let room = &mut values[(rows.start - wanted.start) * SIDE..][..rows.len() * SIDE];
                self.visit(keeper, |window| window.get(room, (keeper, first + rows.start - owned.start)))?;
            }
        }
        Ok(())
    }

    /// Who keeps a rank's strip, and from which row of their part: the rank itself, and its neighbour.
    fn copies(&self, owner: usize) -> [(usize, usize); 2] {
        let ranks = self.window.size();
        [(owner, 0), ((owner + 1) % ranks, capacity(ranks))]
    }

    fn copy_in(&self, comm: &Comm, owner: usize) -> Option<(usize, usize)> {
        let is_member = |keeper| comm.group().contains(self.window.group().proc(keeper));
        self.copies(owner).into_iter().find(|&(keeper, _)| is_member(keeper))
    }

    /// The lock is shared: that of a dead rank is dropped, where an exclusive one would bar all others.
    fn visit(&self, keeper: usize, access: impl FnOnce(&Window) -> Result<()>) -> Result<()> {
        self.window.lock(keeper, LockMode::Shared)?;
        access(&self.window).and(self.window.unlock(keeper))
    }
}
