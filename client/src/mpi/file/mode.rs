//! Access modes, and which calls each allows.

use std::ops::BitOr;

use crate::{Result, ensure};

/// How a file is opened: one of `RDONLY`, `WRONLY` and `RDWR`, and any of the others. Each is the `MPI_MODE_`
/// constant of its name, and `|` joins them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode(pub(super) u16);

impl Mode {
    /// For reading only.
    pub const RDONLY: Mode = Mode(1);
    /// For writing only.
    pub const WRONLY: Mode = Mode(1 << 1);
    /// For reading and writing.
    pub const RDWR: Mode = Mode(1 << 2);
    /// Creates the file if it is missing. One that exists keeps its content.
    pub const CREATE: Mode = Mode(1 << 3);
    /// With `CREATE`: the file must not exist.
    pub const EXCL: Mode = Mode(1 << 4);
    /// Deletes the file once all members have closed it.
    pub const DELETE_ON_CLOSE: Mode = Mode(1 << 5);
    /// A promise that nothing else has the file open meanwhile.
    pub const UNIQUE_OPEN: Mode = Mode(1 << 6);
    /// Only the shared pointer is used, and it only moves on.
    pub const SEQUENTIAL: Mode = Mode(1 << 7);
    /// All pointers start at the end of the file.
    pub const APPEND: Mode = Mode(1 << 8);

    /// Whether it has any of these.
    pub fn has(self, modes: Mode) -> bool {
        self.0 & modes.0 != 0
    }

    pub(super) fn check(self) -> Result<()> {
        let directions = self.0 & (Mode::RDONLY | Mode::WRONLY | Mode::RDWR).0;
        ensure!(directions.count_ones() == 1, Amode, "it needs exactly one of RDONLY, WRONLY and RDWR");
        let creates = self.has(Mode::CREATE | Mode::EXCL);
        ensure!(!(creates && self.has(Mode::RDONLY)), Amode, "RDONLY does not go with CREATE or EXCL");
        ensure!(
            !(self.has(Mode::RDWR) && self.has(Mode::SEQUENTIAL)),
            Amode,
            "RDWR does not go with SEQUENTIAL"
        );
        Ok(())
    }

    pub(super) fn check_readable(self) -> Result<()> {
        ensure!(!self.has(Mode::WRONLY), Access, "the file is open only for writing");
        Ok(())
    }

    pub(super) fn check_writable(self) -> Result<()> {
        ensure!(!self.has(Mode::RDONLY), ReadOnly, "the file is open only for reading");
        Ok(())
    }

    pub(super) fn check_seekable(self) -> Result<()> {
        ensure!(!self.has(Mode::SEQUENTIAL), UnsupportedOperation, "the file is open for sequential access");
        Ok(())
    }
}

impl BitOr for Mode {
    type Output = Mode;

    fn bitor(self, other: Mode) -> Mode {
        Mode(self.0 | other.0)
    }
}
