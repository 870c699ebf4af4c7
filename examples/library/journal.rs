//! A library that lets all ranks append to one scratch file. It has a session of its own, so it needs
//! nothing of the program's, and one call cancels all that it has started.

use futures_util::try_join;
use outrigger::errhandler::Errhandler;
use outrigger::file::Mode;
use outrigger::window::LockMode;
use outrigger::{Comm, File, Immediate, Info, Op, Result, Session, Window};

const ENTRY_BYTES: usize = size_of::<u64>();
/// The rank and the displacement of the count of entries.
const COUNT: (usize, usize) = (0, 0);

pub struct Journal(Session);

pub struct Writer {
    count: Window,
    file: File,
}

impl Journal {
    pub fn new() -> Result<Journal> {
        Session::new(&Info::new()).map(Journal)
    }

    /// All ranks call it. It never blocks a thread.
    pub async fn open(&self, path: &str) -> Result<Writer> {
        let (everyone, hints) = (self.0.group("mpi://WORLD")?, Info::new());
        let comm = Comm::ifrom_group(Immediate, &everyone, "journal", &hints, Errhandler::Return)?.await?;
        let comm = comm.expect("the group is not empty");
        let mode = Mode::CREATE | Mode::WRONLY | Mode::DELETE_ON_CLOSE;
        let count = Window::iallocate(Immediate, &comm, ENTRY_BYTES, ENTRY_BYTES, &hints)?;
        let file = File::iopen(Immediate, &comm, path, mode, &hints)?;
        let (count, file) = try_join!(count, file)?;
        if comm.rank() == COUNT.0 {
            count.lock(COUNT.0, LockMode::Exclusive)?;
            count.put(&0u64, COUNT).and(count.unlock(COUNT.0))?;
        }
        comm.ibarrier(Immediate)?.await?;
        Ok(Writer { count, file })
    }

    /// Ends all that the library is doing or waiting for, in every rank, be it built or half built.
    pub fn cancel(&self) {
        self.0.revoke_all();
    }
}

impl Writer {
    /// Returns the entry's place in the file.
    pub fn append(&self, entry: u64) -> Result<u64> {
        let mut place = 0;
        self.count.lock(COUNT.0, LockMode::Shared)?;
        self.count.fetch(&1u64, &mut place, COUNT, &Op::SUM).and(self.count.unlock(COUNT.0))?;
        self.file.write(place * ENTRY_BYTES as u64, &entry)?;
        Ok(place)
    }

    /// Waits until all ranks have called it, and their entries are on the disk.
    pub fn commit(&self) -> Result<()> {
        self.file.sync()
    }

    /// After a cancel, it waits for no one.
    pub fn close(self) -> Result<()> {
        self.count.free().and(self.file.close())
    }
}
