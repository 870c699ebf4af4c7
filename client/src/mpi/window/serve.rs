//! The target's half of an access to memory that only its rank may touch.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use outrigger_proto::Proc;
use outrigger_proto::record::Kind;
use outrigger_proto::rma::{Access, ReplyStatus, Run};
use outrigger_proto::shm::View;
use rangemap::RangeSet;
use zerocopy::TryFromBytes;

use super::{Flavor, Window};
use crate::base::threads::lock;
use crate::progress::{Engine, broken};
use crate::{Class, Error, Result, ensure};

/// The memory that others may access.
#[derive(Default)]
struct Regions {
    /// The address of displacement 0, and the displacements that are open. Regions that touch are one range here.
    base: usize,
    open: RangeSet<u64>,
    /// The end of each attached region that has bytes, by its start.
    attached: BTreeMap<u64, u64>,
    /// How many empty ones are attached at each address. They overlap nothing.
    empty: BTreeMap<u64, usize>,
    /// Keeps this rank's part mapped, if that is in another's pool.
    _view: Option<Arc<View>>,
}

/// What the engine knows of a window.
pub(crate) struct Exposed {
    pub(super) is_open: AtomicBool,
    /// The lock is held during an access.
    regions: Mutex<Regions>,
    /// What a target has said of an access that has no request, for the next flush to report.
    pub(super) refusal: Mutex<Option<Error>>,
}

impl Exposed {
    pub(super) fn new() -> Exposed {
        Exposed { is_open: AtomicBool::new(true), regions: Mutex::default(), refusal: Mutex::default() }
    }

    pub(super) fn set_memory(&self, base: *mut u8, bytes: usize, view: Option<Arc<View>>) {
        let open = (bytes > 0).then_some(0..bytes as u64).into_iter().collect();
        *lock(&self.regions) =
            Regions { base: base.expose_provenance(), open, _view: view, ..Regions::default() };
    }
}

pub(crate) fn serve(engine: &mut Engine, origin: Proc, body: &[u8]) {
    let (access, rest) = Access::try_read_from_prefix(body).unwrap_or_else(|_| broken("a malformed access"));
    let mut reply = Vec::new();
    match engine.exposed(access.window).filter(|window| window.is_open.load(Relaxed)) {
        None => access.answer(ReplyStatus::Gone, &mut reply),
        Some(window) => {
            let regions = lock(&window.regions);
            let locate = |run: Run| {
                let end = regions.open.get(&run.offset)?.end;
                run.inside(std::ptr::with_exposed_provenance_mut(regions.base), end)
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
        let (start, mut regions) = (base.expose_provenance() as u64, lock(&self.exposed.regions));
        let end = start
            .checked_add(bytes as u64)
            .ok_or_else(|| Error::new(Class::Size, "the memory has no end"))?;
        if bytes == 0 {
            *regions.empty.entry(start).or_default() += 1;
            return Ok(());
        }
        let overlaps = regions.open.overlaps(&(start..end));
        ensure!(!overlaps, RmaAttach, "the memory at {base:p} overlaps some that is attached");
        regions.attached.insert(start, end);
        regions.open.insert(start..end);
        Ok(())
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        ensure!(
            self.flavor == Flavor::Dynamic,
            RmaFlavor,
            "memory can be detached only from a dynamic window"
        );
        let (start, mut regions) = (base.addr() as u64, lock(&self.exposed.regions));
        // Of several at one address the empty ones go first, so that no access is refused by mistake.
        match regions.empty.entry(start) {
            Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
            Entry::Occupied(last) => _ = last.remove(),
            Entry::Vacant(_) => {
                let end = regions.attached.remove(&start);
                let end =
                    end.ok_or_else(|| Error::new(Class::Base, format!("no memory is attached at {base:p}")))?;
                regions.open.remove(start..end);
            }
        }
        Ok(())
    }
}
