//! The target's half of an access to memory that only its rank may touch.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};

use outrigger_proto::record::Kind;
use outrigger_proto::rma::{Access, Action, LONG_UPDATE, LongAccess, Reply, ReplyStatus, Run};
use outrigger_proto::shm::View;
use outrigger_proto::{Id, Proc};
use rangemap::RangeSet;
use zerocopy::{IntoBytes, TryFromBytes};

use super::OneSided;
use crate::base::buffer::Buffer;
use crate::base::object::Slot;
use crate::base::process::corrupt;
use crate::base::threads::lock;
use crate::protocol::Runtime;
use crate::runtime::{Token, progress_thread};
use crate::transport::header;
use crate::{Class, Datatype, Error, Result, ensure};

/// After so many gets in a row by the progress thread, the program is taken to be computing.
const AWAY: u8 = 4;

/// The memory that others may access.
#[derive(Default)]
struct ExposedRegions {
    /// The address of displacement 0, and the displacements that are open. ExposedRegions that touch are one range here.
    base: usize,
    open: RangeSet<u64>,
    /// The end of each attached region that has bytes, by its start.
    attached: BTreeMap<u64, u64>,
    /// How many empty ones are attached at each address. They overlap nothing.
    empty: BTreeMap<u64, usize>,
    /// Keeps this rank's part mapped, if that is in another's pool.
    _view: Option<Arc<View>>,
}

impl ExposedRegions {
    fn locate(&self, run: Run) -> Option<*mut u8> {
        run.inside(std::ptr::with_exposed_provenance_mut(self.base), self.open.get(&run.offset)?.end)
    }
}

/// A long access whose message this rank has started.
pub(super) struct Served {
    slot: Slot,
    run: Run,
    message: Token,
    origin: Proc,
    reply: Token,
}

fn answer(rt: &mut Runtime, origin: Proc, token: Token, status: ReplyStatus) {
    rt.links.send(origin, Kind::Reply as u8, &[Reply { token, position: 0, status }.as_bytes()]);
}

/// This rank's part of a window, as other ranks reach it through this one.
pub(crate) struct Exposed {
    is_open: AtomicBool,
    /// Whether neighbours and the daemon may update it themselves.
    is_pooled: bool,
    /// A word in the pool that tells neighbours the address of a private part, for as long as they may read that.
    address: Mutex<Option<&'static AtomicU64>>,
    /// How many gets in a row the progress thread has served, up to [`AWAY`].
    absences: AtomicU8,
    /// The lock is held during an access.
    regions: Mutex<ExposedRegions>,
    /// What a target has said of an access that has no request, for the next flush to report.
    pub(super) refusal: Mutex<Option<Error>>,
}

impl Exposed {
    /// A bit beside the published address: the program is computing, so a get by records has to wake a thread.
    pub const IS_AWAY: u64 = 1 << 63;

    pub fn new(is_pooled: bool) -> Exposed {
        let (address, absences, regions, refusal) = Default::default();
        Exposed { is_open: AtomicBool::new(true), is_pooled, address, absences, regions, refusal }
    }

    /// The `word` must last until the window has been closed.
    pub fn publish_address(&self, word: &'static AtomicU64, base: *mut u8) {
        word.store(base.expose_provenance() as u64, Relaxed);
        *lock(&self.address) = Some(word);
    }

    fn note_get(&self) {
        let before = self.absences.load(Relaxed);
        let now = if progress_thread::is_current() { AWAY.min(before + 1) } else { 0 };
        self.absences.store(now, Relaxed);
        if (before == AWAY) != (now == AWAY) {
            lock(&self.address).inspect(|word| _ = word.fetch_xor(Exposed::IS_AWAY, Relaxed));
        }
    }

    /// Accesses to a window that is not open are refused.
    pub fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, Relaxed);
        lock(&self.address).take_if(|_| !is_open).inspect(|word| word.store(0, SeqCst));
    }

    pub fn take_refusal(&self) -> Option<Error> {
        lock(&self.refusal).take()
    }

    pub fn set_memory(&self, base: *mut u8, bytes: usize, view: Option<Arc<View>>) {
        let open = (bytes > 0).then_some(0..bytes as u64).into_iter().collect();
        *lock(&self.regions) =
            ExposedRegions { base: base.expose_provenance(), open, _view: view, ..ExposedRegions::default() };
    }
}

impl OneSided {
    /// Does an access that another rank has sent, and answers it.
    pub fn serve(&mut self, rt: &mut Runtime, origin: Proc, body: &[u8]) {
        let flow = (origin, rt.process.proc, header::<Id>(body).0);
        if self.deferred.holds(flow) || !self.try_serve(rt, origin, body) {
            self.deferred.push(flow, body).unwrap_or_else(|how| corrupt(how));
        }
    }

    /// True if it has served any.
    pub fn serve_deferred(&mut self, rt: &mut Runtime) -> bool {
        if self.deferred.is_empty() {
            return false;
        }
        let mut deferred = std::mem::take(&mut self.deferred);
        let has_served = deferred.retry(|(origin, _), body| self.try_serve(rt, origin, body));
        self.deferred = deferred;
        has_served
    }

    /// False if it must be tried again.
    fn try_serve(&mut self, rt: &mut Runtime, origin: Proc, body: &[u8]) -> bool {
        let (access, rest) =
            Access::try_read_from_prefix(body).unwrap_or_else(|_| corrupt("a malformed access"));
        let reply = &mut self.reply;
        let exposed = rt.objects.find(access.window).and_then(|slot| self.exposed.at(slot).as_ref());
        match exposed.filter(|window| window.is_open.load(Relaxed)) {
            None => access.answer(ReplyStatus::Gone, reply),
            Some(window) => {
                let (process, is_long) = (rt.process, rest.len() >= LONG_UPDATE);
                let update = match (access.action.updates(), window.is_pooled) {
                    (false, _) => None,
                    (true, false) => Some(process.begin_private_update(is_long)),
                    (true, true) => match process.updates.begin_or_await(is_long) {
                        None => return false,
                        update => update,
                    },
                };
                if access.action == Action::Get {
                    window.note_get();
                }
                let regions = lock(&window.regions);
                // SAFETY: the program has vouched for each region until it is detached or the window freed.
                unsafe { access.apply(rest, update.as_ref(), |run| regions.locate(run), reply) };
            }
        }
        if access.token != 0 {
            rt.links.send(origin, Kind::Reply as u8, &[reply]);
        }
        true
    }

    /// The window and the bytes of a long access. If there are none, that has been refused.
    pub fn admit(
        &mut self,
        rt: &mut Runtime,
        origin: Proc,
        access: &LongAccess,
    ) -> Option<(Slot, Buffer<'static>)> {
        let exposed =
            rt.objects.find(access.window).and_then(|slot| Some((slot, self.exposed.at(slot).as_ref()?)));
        let open = exposed.filter(|(_, window)| window.is_open.load(Relaxed)).ok_or(ReplyStatus::Gone);
        let located = open.and_then(|(slot, window)| {
            Ok((slot, lock(&window.regions).locate(access.run).ok_or(ReplyStatus::OutOfRange)?))
        });
        let (slot, base) = located.inspect_err(|&refusal| answer(rt, origin, access.token, refusal)).ok()?;
        // SAFETY: the program has vouched for the region until the window is freed, which first ends the messages on it.
        Some((slot, unsafe { Buffer::new(base, access.run.bytes as usize, Datatype::byte()) }))
    }

    /// Has a long access answered once its `message` has ended.
    pub fn answer_later(&mut self, slot: Slot, message: Token, origin: Proc, access: &LongAccess) {
        self.served.push(Served { slot, run: access.run, message, origin, reply: access.token });
        self.searched_at = u64::MAX;
    }

    /// For a window whose constructor has failed.
    pub fn close(&mut self, slot: Slot) {
        self.exposed.at(slot).iter().for_each(|window| window.set_open(false));
    }

    /// True if it has answered any.
    pub fn answer_ended(&mut self, rt: &mut Runtime) -> bool {
        let before = self.served.len();
        if before > 0 && std::mem::replace(&mut self.searched_at, rt.ops.ended()) != rt.ops.ended() {
            self.served.retain(|&Served { message, origin, reply, .. }| {
                let Some(outcome) = rt.take(message) else { return true };
                answer(
                    rt,
                    origin,
                    reply,
                    if outcome.error.is_none() { ReplyStatus::Done } else { ReplyStatus::Gone },
                );
                false
            });
        }
        self.served.len() < before
    }

    /// The messages of the long accesses to a window whose bytes are no longer open to them.
    pub fn stray_messages(&mut self, slot: Slot) -> Vec<Token> {
        if self.served.is_empty() {
            return Vec::new();
        }
        let window = self.exposed.at(slot).as_ref().filter(|window| window.is_open.load(Relaxed));
        let is_open = |run| window.is_some_and(|window| lock(&window.regions).locate(run).is_some());
        self.served
            .iter()
            .filter(|served| served.slot == slot && !is_open(served.run))
            .map(|served| served.message)
            .collect()
    }
}

impl Exposed {
    /// # Safety
    /// The memory must stay valid until it is detached or the window is closed.
    pub unsafe fn attach(&self, base: *mut u8, bytes: usize) -> Result<()> {
        let (start, mut regions) = (base.expose_provenance() as u64, lock(&self.regions));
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
        let (start, mut regions) = (base.addr() as u64, lock(&self.regions));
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
