//! Attaching memory to a dynamic window.

use super::{Flavor, Window};
use crate::{Result, ensure};

impl Window {
    /// `MPI_Win_attach`: lets other ranks access memory through a dynamic window.
    ///
    /// # Safety
    /// The memory must be initialized, and stay valid until it is detached or the window is freed or dropped.
    /// Other threads may read and write it at any time meanwhile.
    pub unsafe fn attach(&self, base: *mut u8, bytes: usize) -> Result<()> {
        ensure!(self.flavor == Flavor::Dynamic, RmaFlavor, "memory can be attached only to a dynamic window");
        // SAFETY: the caller's.
        unsafe { self.exposed.attach(base, bytes) }
    }

    /// `MPI_Win_detach`: undoes the [`Window::attach`] of the memory that starts at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        ensure!(
            self.flavor == Flavor::Dynamic,
            RmaFlavor,
            "memory can be detached only from a dynamic window"
        );
        self.exposed.detach(base).inspect(|()| self.end_stray_accesses())
    }
}
