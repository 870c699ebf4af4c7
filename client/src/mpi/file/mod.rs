//! Files: MPI-IO on POSIX files.
//!
//! A call reads the view and moves the rank's own pointer at once. The rest of it waits in the file's `queue`, so one
//! rank's operations on a file keep their order. `view` maps data to places in the file, `transfer` moves it, and
//! `posix` makes the system calls. A collective call ends in an `allgather`, which gives all members the same error.
//! Collective writes that interleave finely use `two_phase` I/O. A failure whose request may never be completed stays
//! in `unreported` until a `flush`.

mod access;
mod allgather;
mod atomic;
mod counter;
mod flush;
mod lifecycle;
mod lock;
mod mode;
mod name;
mod pointer;
mod posix;
mod queue;
mod representation;
mod split;
mod transfer;
mod two_phase;
mod unreported;
mod view;

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

pub use self::access::At;
use self::counter::Counters;
pub(crate) use self::flush::flush_session;
pub use self::mode::Mode;
use self::pointer::SharedPointer;
use self::posix::Descriptor;
use self::queue::OperationQueue;
pub use self::representation::{Batch, Conversion, Custom, Representation};
use self::unreported::FileKey;
pub use self::view::View;
use crate::base::errhandler::{Errhandler, Owner};
use crate::base::hints::{Answer, Builtin};
use crate::base::object::Object;
use crate::base::threads::lock;
use crate::mpi::request::{Form, Immediate, Ready};
use crate::progress::Handle;
use crate::{Info, Request, Result};

/// What `outrigger status` calls an operation on a file.
const FILE_ACCESS: &str = "file access";

const PERMISSIONS: Builtin = Builtin {
    key: "file_perm",
    default: "0666",
    at_creation: true,
    consider: |_, value| match u32::from_str_radix(value.trim(), 8) {
        Ok(bits @ ..=0o7777) => Answer::Change(format!("{bits:04o}")),
        _ => Answer::Reject,
    },
    adopt: |_, _| (),
};

const SIEVE_BYTES: Builtin = number_hint("ind_rd_buffer_size", "1048576");
const COLLECTIVE_BUFFERING: Builtin =
    Builtin { default: "true", ..Builtin::boolean::<0>("collective_buffering") };
const CB_BUFFER_SIZE: Builtin = number_hint("cb_buffer_size", "1048576");
const CB_NODES: Builtin = number_hint("cb_nodes", "16");

/// The first is only for a file that is opened with [`Mode::CREATE`].
const HINTS: &[Builtin] = &[
    PERMISSIONS,
    SIEVE_BYTES,
    COLLECTIVE_BUFFERING,
    CB_BUFFER_SIZE,
    CB_NODES,
    Builtin::MEMORY_KINDS,
    Builtin::ERROR_RANGE,
    Builtin::ERROR_SCOPE,
];

/// A hint that is a number from 1 to 2^30.
const fn number_hint(key: &'static str, default: &'static str) -> Builtin {
    let consider = |_: &Object, value: &str| {
        value
            .trim()
            .parse()
            .map_or(Answer::Reject, |number: usize| Answer::Change(number.clamp(1, 1 << 30).to_string()))
    };
    Builtin { key, default, at_creation: false, consider, adopt: |_, _| () }
}

fn number_in_effect(object: &Object, hint: &Builtin, radix: u32) -> usize {
    object.hints.get(hint.key).and_then(|value| usize::from_str_radix(&value, radix).ok()).unwrap_or(0)
}

/// A file that the members of a communicator have opened. What it shares with communicators and windows
/// is on [`Object`].
///
/// ```no_run
/// use outrigger::file::{At, File, Mode};
/// # fn main() -> outrigger::Result<()> {
/// # let world = outrigger::init()?;
/// let file = File::open(&world, "ranks.bin", Mode::CREATE | Mode::RDWR, &outrigger::Info::new())?;
/// file.write_all(At::Shared, &world.rank())?;
/// file.sync()?;
/// let mut ranks = vec![0usize; world.size()];
/// file.read(0, &mut ranks)?;
/// file.close()?;
/// # world.finalize() }
/// ```
///
/// Dropping it starts to close it, and does not wait. If data is lost, the end of its session says so.
pub struct File {
    handle: Handle,
    open: Arc<OpenFile>,
    /// The split collective that has begun.
    split: Mutex<Option<Request<'static>>>,
}

/// What a file's pending operations share with it.
struct OpenFile {
    key: FileKey,
    /// As the program gave it.
    name: PathBuf,
    mode: Mode,
    is_atomic: AtomicBool,
    is_closing: AtomicBool,
    counters: Counters,
    pointer: SharedPointer,
    cursor: Mutex<Cursor>,
    queue: Mutex<OperationQueue>,
    /// Only the operation that holds the [`FileGuard`](queue::FileGuard) locks this.
    storage: Mutex<Storage>,
}

#[derive(Clone)]
struct Cursor {
    view: Arc<View>,
    /// This rank's own pointer, in bytes of the stream.
    position: u64,
}

struct Storage {
    data: Box<Descriptor>,
    /// Whether all members see a lock on the file. `None` until atomic mode has tested that.
    has_locks: Option<bool>,
    /// Whether the members' views are such that collective writes may gain from two-phase I/O.
    suits_two_phase: bool,
}

impl OpenFile {
    /// Both pointers start at `position`.
    fn new(
        object: &Object,
        name: PathBuf,
        data: Box<Descriptor>,
        counters: Counters,
        position: u64,
    ) -> Arc<OpenFile> {
        Arc::new(OpenFile {
            key: (object.session.number, object.id),
            name,
            mode: data.mode,
            is_atomic: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            counters,
            pointer: SharedPointer::new(counters, position),
            cursor: Mutex::new(Cursor { view: Arc::new(View::whole()), position }),
            queue: Mutex::default(),
            storage: Mutex::new(Storage { data, has_locks: None, suits_two_phase: false }),
        })
    }
}

impl File {
    /// `MPI_FILE_NULL`: its handler is the one that files start with, and hears of failed opens and deletes.
    pub fn default_owner() -> &'static Owner {
        static OWNER: LazyLock<Owner> = LazyLock::new(|| Owner::new(Errhandler::Return));
        &OWNER
    }

    /// `MPI_File_get_amode`: the mode that it was opened with.
    pub fn mode(&self) -> Mode {
        self.open.mode
    }

    /// `MPI_File_get_view`. A file starts with a view of all its bytes.
    pub fn view(&self) -> Arc<View> {
        lock(&self.open.cursor).view.clone()
    }

    /// `MPI_File_get_info`: every hint in effect, and the `filename` if an info value can hold it.
    pub fn info(&self) -> Info {
        let mut info = self.handle.info();
        let _ = info.set("filename", &self.open.name.to_string_lossy());
        info
    }

    /// `MPIX_File_iset_info`: [`Object::set_info`], as an operation that has ended when it starts.
    pub fn iset_info<F: Form<'static>>(&self, form: F, info: &Info) -> Result<F::Output<()>> {
        self.set_info(info);
        form.once(Some(&self.handle), Ready(Ok(())))
    }
}

impl Deref for File {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.handle
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if !self.open.is_closing.load(Relaxed) {
            drop(self.start_closing(Immediate));
        }
    }
}

impl fmt::Debug for File {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "File({:?}, rank {} of {})", self.open.name, self.rank(), self.size())
    }
}
