//! Files: MPI-IO on POSIX files.
//!
//! A call reads the view and moves the rank's own pointer at once. The rest of it waits in the file's `queue`, so one
//! rank's operations on a file keep their order. `view` maps data to places in the file, `transfer` moves it, and
//! `posix` makes the system calls, of which `runs` and `mapping` save most where a view has holes. A collective call
//! ends in an `allgather`, which gives all members the same error. A `collective` access may use `two_phase` I/O, which
//! follows the file's `striping`. A failure whose request may never be completed stays in `unreported` until a `flush`.

mod access;
mod allgather;
mod atomic;
mod collective;
mod counter;
mod flush;
mod hints;
mod lifecycle;
mod lock;
mod mapping;
mod mode;
mod name;
mod pointer;
mod posix;
mod queue;
mod representation;
mod runs;
mod split;
mod striping;
mod system;
mod transfer;
mod two_phase;
mod unreported;
mod view;

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

pub use self::access::At;
use self::counter::Counters;
pub(crate) use self::flush::flush_session;
pub use self::mode::Mode;
use self::pointer::SharedPointer;
use self::posix::Descriptor;
use self::queue::OperationQueue;
pub use self::representation::{Batch, Conversion, Custom, Representation};
use self::striping::Striping;
use self::two_phase::Aggregators;
use self::unreported::FileKey;
pub use self::view::View;
use crate::base::errhandler::{Errhandler, Owner};
use crate::base::object::Object;
use crate::base::threads::lock;
use crate::mpi::request::{Form, Immediate, Ready};
use crate::progress::Handle;
use crate::{Info, Request, Result};

/// What `outrigger status` calls an operation on a file.
const FILE_ACCESS: &str = "file access";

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
    /// As all members take it to be.
    striping: Striping,
    /// Whether any member reaches the file over a network.
    is_remote: bool,
    aggregators: Aggregators,
    /// Whether all members see a lock on the file, once atomic mode has tested that.
    has_locks: OnceLock<bool>,
    is_atomic: AtomicBool,
    is_closing: AtomicBool,
    counters: Counters,
    pointer: SharedPointer,
    cursor: Mutex<Cursor>,
    queue: Mutex<OperationQueue>,
    /// It is never locked inside the engine.
    descriptor: Mutex<Box<Descriptor>>,
}

#[derive(Clone)]
struct Cursor {
    view: Arc<View>,
    /// This rank's own pointer, in bytes of the stream.
    position: u64,
}

impl OpenFile {
    /// Both pointers start at `position`.
    fn new(
        object: &Object,
        name: PathBuf,
        data: Box<Descriptor>,
        counters: Counters,
        position: u64,
        striping: Striping,
        is_remote: bool,
    ) -> Arc<OpenFile> {
        Arc::new(OpenFile {
            key: (object.session.number, object.id),
            name,
            mode: data.mode,
            striping,
            is_remote,
            aggregators: Aggregators::default(),
            has_locks: OnceLock::new(),
            is_atomic: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            counters,
            pointer: SharedPointer::new(counters, position),
            cursor: Mutex::new(Cursor { view: Arc::new(View::whole()), position }),
            queue: Mutex::default(),
            descriptor: Mutex::new(data),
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
