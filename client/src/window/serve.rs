//! The target's half of an access to memory that only its rank may touch.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::Proc;
use outrigger_proto::record::Kind;
use outrigger_proto::rma::{Access, Run, Verdict};
use zerocopy::TryFromBytes;

use super::{Flavor, Window};
use crate::engine::{Engine, broken};
use crate::sync::lock;
use crate::{Class, Error, Result, ensure};

/// Memory that others may access.
#[derive(Clone, Copy)]
struct Region {
    address: usize,
    bytes: usize,
}

/// What the engine knows of a window.
pub(crate) struct Exposed {
    pub(super) is_open: AtomicBool,
    /// By the displacement, in bytes, at which each starts. The lock is held during an access.
    regions: Mutex<BTreeMap<u64, Region>>,
    /// What a target has said of an access that has no request, for the next flush to report.
    pub(super) refusal: Mutex<Option<Error>>,
}

impl Exposed {
    pub(super) fn new() -> Exposed {
        Exposed { is_open: AtomicBool::new(true), regions: Mutex::default(), refusal: Mutex::default() }
    }

    pub(super) fn set_memory(&self, base: *mut u8, bytes: usize) {
        lock(&self.regions).insert(0, Region { address: base.expose_provenance(), bytes });
    }
}

pub(crate) fn serve(engine: &mut Engine, origin: Proc, body: &[u8]) {
    let (access, rest) = Access::try_read_from_prefix(body).unwrap_or_else(|_| broken("a malformed access"));
    let mut reply = Vec::new();
    match engine.exposed(access.window).filter(|window| window.is_open.load(Relaxed)) {
        None => access.answer(Verdict::Gone, &mut reply),
        Some(window) => {
            let regions = lock(&window.regions);
            let locate = |run: Run| {
                let (start, region) = regions.range(..=run.offset).next_back()?;
                Run { offset: run.offset - start, ..run }
                    .inside(std::ptr::with_exposed_provenance_mut(region.address), region.bytes as u64)
            };
            // SAFETY: the program has vouched for each region until it is detached or the window freed.
            unsafe { access.apply(rest, locate, &mut reply) };
        }
    }
    if access.token != 0 {
        engine.links.send(origin, Kind::Reply as u8, &[&reply]);
    }
}

impl Window {
    /// Lets other ranks access memory through a dynamic window.
    ///
    /// # Safety
    /// The memory must stay valid until it is detached or the window is freed or dropped. Other threads
    /// may write it at any time meanwhile.
    pub unsafe fn attach(&self, base: *mut u8, bytes: usize) -> Result<()> {
        ensure!(self.flavor == Flavor::Dynamic, RmaFlavor, "memory can be attached only to a dynamic window");
        let (address, mut regions) = (base.expose_provenance(), lock(&self.exposed.regions));
        let end = address
            .checked_add(bytes.max(1))
            .ok_or_else(|| Error::new(Class::Size, "the memory has no end"))?;
        let before = regions.range(..end as u64).next_back();
        let overlaps = before.is_some_and(|(_, other)| other.address + other.bytes.max(1) > address);
        ensure!(!overlaps, RmaAttach, "the memory at {base:p} overlaps some that is attached");
        regions.insert(address as u64, Region { address, bytes });
        Ok(())
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        ensure!(
            self.flavor == Flavor::Dynamic,
            RmaFlavor,
            "memory can be detached only from a dynamic window"
        );
        let region = lock(&self.exposed.regions).remove(&(base.addr() as u64));
        ensure!(region.is_some(), Base, "no memory is attached at {base:p}");
        Ok(())
    }
}
