//! Errors: an MPI class, and words that say what went wrong.

use std::borrow::Cow;
use std::fmt;

use crate::Status;
use crate::base::errhandler::Owner;

/// What a call gives: its value, or an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! classes {
    ($($name:ident => $text:literal,)*) => {
        /// MPI's error classes. The number of each is a matter for an ABI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Class {
            $(#[doc = $text] $name,)*
            /// A code that came from the program, as from one of its callbacks.
            User(i32),
        }

        impl Class {
            /// What the class means, in a few words.
            pub fn text(self) -> &'static str {
                match self {
                    $(Class::$name => $text,)*
                    Class::User(_) => "error raised by the program",
                }
            }
        }
    };
}

classes! {
    Buffer => "invalid buffer",
    Count => "invalid count",
    Type => "invalid datatype",
    Tag => "invalid tag",
    Comm => "invalid communicator",
    Rank => "invalid rank",
    Request => "invalid request",
    Root => "invalid root",
    Group => "invalid group",
    Op => "invalid reduction operation",
    Topology => "invalid topology",
    Dims => "invalid dimensions",
    Arg => "invalid argument",
    Unknown => "unknown error",
    Truncate => "message truncated",
    Other => "error of no other class",
    Intern => "internal error",
    Pending => "request still pending",
    InStatus => "the error is in a status",
    Access => "permission denied",
    Amode => "invalid file access mode",
    Assert => "invalid assertion",
    BadFile => "invalid file name",
    Base => "invalid base address",
    Conversion => "data conversion failed",
    Disp => "invalid displacement",
    DupDatarep => "data representation already defined",
    FileExists => "file exists",
    FileInUse => "file in use",
    File => "invalid file",
    InfoKey => "invalid info key",
    InfoNokey => "no such info key",
    InfoValue => "invalid info value",
    Info => "invalid info object",
    Io => "input or output failed",
    Keyval => "invalid attribute key",
    Locktype => "invalid lock type",
    Name => "no such service name",
    NoMem => "out of memory",
    NotSame => "arguments differ between ranks",
    NoSpace => "no space left",
    NoSuchFile => "no such file",
    Port => "invalid port name",
    Quota => "quota exceeded",
    ReadOnly => "read-only file or file system",
    RmaAttach => "memory cannot be attached",
    RmaConflict => "conflicting accesses to a window",
    RmaRange => "access outside the window",
    RmaShared => "memory cannot be shared",
    RmaSync => "wrong synchronisation of one-sided calls",
    Service => "invalid service name",
    Size => "invalid size",
    Spawn => "processes could not be started",
    UnsupportedDatarep => "unsupported data representation",
    UnsupportedOperation => "unsupported operation",
    Win => "invalid window",
    RmaFlavor => "wrong kind of window",
    ProcAborted => "a process has aborted",
    ValueTooLarge => "value too large to store",
    Session => "invalid session",
    Errhandler => "invalid error handler",
    Abi => "ABI error",
    ProcFailed => "a process has failed",
    ProcFailedPending => "a possible sender has failed; the receive is still pending",
    Revoked => "the object is revoked",
}

/// Why a call failed. It is one pointer wide, so that success costs nothing.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    class: Class,
    detail: Cow<'static, str>,
    owner: Option<Owner>,
    status: Status,
}

impl Error {
    /// An error of a class. The `detail` says what was wrong, and may be empty.
    #[cold]
    pub fn new(class: Class, detail: impl Into<Cow<'static, str>>) -> Error {
        Error(Box::new(Details { class, detail: detail.into(), owner: None, status: Status::EMPTY }))
    }

    /// Keeps the work of formatting out of the callers' good paths.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn formatted(class: Class, detail: fmt::Arguments<'_>) -> Error {
        Error::new(class, detail.as_str().map_or_else(|| Cow::Owned(detail.to_string()), Cow::Borrowed))
    }

    /// `MPI_Error_class`: the kind of error, for a program to match on.
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// The particulars, such as the value that was wrong. May be empty.
    pub fn detail(&self) -> &str {
        &self.0.detail
    }

    /// For the error of a request: the communicator, window or file whose handler is to hear of it.
    pub fn owner(&self) -> Option<&Owner> {
        self.0.owner.as_ref()
    }

    /// Names the object whose handler is to hear of it.
    pub fn set_owner(&mut self, owner: Owner) {
        self.0.owner = Some(owner);
    }

    /// What the operation had done when it failed, such as the source of a truncated message.
    pub fn status(&self) -> Status {
        self.0.status
    }

    pub(crate) fn set_status(&mut self, status: Status) {
        self.0.status = status;
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Error) -> bool {
        (self.class(), self.detail()) == (other.class(), other.detail())
    }
}

impl Eq for Error {}

impl From<Class> for Error {
    #[cold]
    fn from(class: Class) -> Error {
        Error::new(class, "")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail() {
            "" => out.write_str(self.class().text()),
            detail => write!(out, "{}: {detail}", self.class().text()),
        }
    }
}

/// This is what the user reads when `main` returns an error.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self} ({:?})", self.class())
    }
}

impl std::error::Error for Error {}

/// Returns an error of a [`Class`], with a formatted detail, unless a condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! ensure {
    ($holds:expr, $class:ident, $($detail:tt)+) => {
        if !$holds {
            return Err($crate::Error::formatted($crate::Class::$class, format_args!($($detail)+)));
        }
    };
}
