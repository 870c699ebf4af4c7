//! What the tasks need of their launcher, by PMI or by PMIx: a table in which they leave values for each other.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::invalid;

/// What the launcher tells a task of itself.
#[derive(Clone, Copy)]
pub struct Identity {
    pub rank: u32,
    pub tasks: u32,
    /// `MPI_APPNUM`
    pub program: u32,
}

pub trait Table {
    fn identity(&self) -> Identity;

    /// Which node has which task, in the notation of `PMI_process_mapping`. Either all tasks get it or none.
    fn mapping(&mut self) -> Option<String>;

    /// All tasks can get it after the next barrier. A task puts each key once.
    fn put_bytes(&mut self, key: &str, bytes: &[u8]) -> io::Result<()>;

    /// It fails with `WouldBlock` once our patience has run out, and with `TimedOut` once the launcher's has.
    fn barrier(&mut self) -> io::Result<()>;

    /// What the task of this rank has put.
    fn get_bytes(&mut self, rank: u32, key: &str) -> io::Result<Vec<u8>>;

    /// Tells the launcher that the task is done with it, so that it takes no later death for a fault of MPI.
    fn close(self: Box<Self>) -> io::Result<()>;
}

impl dyn Table {
    pub fn put(&mut self, key: &str, value: &impl Serialize) -> io::Result<()> {
        self.put_bytes(key, &postcard::to_stdvec(value).map_err(invalid)?)
    }

    pub fn get<T: DeserializeOwned>(&mut self, rank: u32, key: &str) -> io::Result<T> {
        postcard::from_bytes(&self.get_bytes(rank, key)?).map_err(invalid)
    }
}
