//! Stacks of a rank's threads, as addresses within files. Other processes turn those into functions and lines.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The most frames in a stack. Those that are left out are the outermost.
pub const DEPTH: usize = 128;

/// The program, or a library that it has loaded. `P` holds a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeFile<P = Vec<u8>> {
    /// Where the rank has found it.
    pub path: P,
    /// Its size, if the rank can still see it. Another host may have another file at that path.
    pub bytes: Option<u64>,
}

/// An instruction that was interrupted, or the last byte of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeAddress {
    /// An index into the list of [`CodeFile`]s that comes with it. Code that was made at run time has none.
    pub file: Option<u16>,
    /// Within that file, or else in the process.
    pub address: u64,
}

/// What a rank leaves when a signal such as SIGSEGV ends it. A signal handler makes it, so it has room for all its parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crash<P = Vec<u8>> {
    /// The signal's number.
    pub signal: i32,
    /// The memory that could not be accessed.
    pub address: Option<u64>,
    /// Whether that lies at the end of the thread's stack.
    pub is_stack_overflow: bool,
    /// Where relative paths start.
    pub directory: P,
    /// Those that the frames lie in.
    pub files: SmallVec<[CodeFile<P>; 32]>,
    /// Innermost first.
    pub frames: SmallVec<[CodeAddress; DEPTH]>,
}
