//! The counters that the members of a file share. They only grow.
//!
//! They lie in the pool of the file's rank 0, which has no part in serving them: its neighbours add to
//! them in place, and its daemon does so for ranks of other nodes, as for a window.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::AcqRel;

use outrigger_proto::FloatMode;
use outrigger_proto::control::{Exposure, Submission};
use outrigger_proto::record::Kind;
use outrigger_proto::reduce::{Element, Operator};
use outrigger_proto::rma::{Access, Action, Strided};
use outrigger_proto::route::{SERVED, URGENT};
use outrigger_proto::shm::LocalRank;
use zerocopy::IntoBytes;

use crate::progress::Schedule;
use crate::runtime::Needs;
use crate::{Class, Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Counter {
    /// The bytes that independent accesses have moved the shared pointer by.
    Pointer,
    /// The two halves of a ticket lock.
    Tickets,
    Served,
}

const WORD: u64 = size_of::<u64>() as u64;
const BYTES: u64 = 3 * WORD;
/// What a word holds for a count of 0. It holds less only once its rank has died and its pool is gone.
const ORIGIN: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub(super) struct Counters {
    /// Where they are in rank 0's pool.
    pub offset: u64,
}

impl Counters {
    /// For rank 0, before the file's first allgather. They stay until no member can touch them.
    pub fn allocate(schedule: Schedule<'_>) -> Result<Counters> {
        let (object, mut engine) = (schedule.object(), schedule.engine());
        let (offset, address) = engine.heap.allocate(BYTES as usize)?;
        engine.hold_until_retired(object, offset);
        // SAFETY: the allocation is that long and aligned, and no one else knows of it yet.
        unsafe { address.cast::<[u64; (BYTES / WORD) as usize]>().write([ORIGIN; _]) };
        if !object.is_local {
            let exposure = Exposure { id: object.id, lock: 0, memory: Some(offset..offset + BYTES) };
            engine.daemon.submit(&Submission::Expose(exposure), false);
        }
        Ok(Counters { offset })
    }

    /// Adds to a counter, and gives its former count. It fails if any member is dead.
    pub async fn add(self, schedule: Schedule<'_>, counter: Counter, amount: u64) -> Result<u64> {
        let (object, place) = (schedule.object(), counter as u64 * WORD);
        schedule.engine().check(object, Needs::Everyone)?;
        let holder = object.group().proc(0);
        let former = match object.session.process.local(holder) {
            Some(pool) => self.add_in_place(schedule, pool, place, amount),
            None => add_through_daemon(schedule, place, amount).await,
        };
        former?
            .checked_sub(ORIGIN)
            .ok_or_else(|| schedule.engine().death_error(object, holder, Class::ProcFailed))
    }

    fn add_in_place(self, schedule: Schedule<'_>, pool: LocalRank, place: u64, amount: u64) -> Result<u64> {
        let start = self.offset + place;
        let address = schedule.object().session.process.pools.address(pool, start..start + WORD);
        let address = address
            .map_err(|cause| Error::new(Class::NoMem, format!("can't map the shared pointer: {cause}")))?;
        // SAFETY: the word is mapped and aligned, and all who share it use atomic operations.
        Ok(unsafe { AtomicU64::from_ptr(address.cast()) }.fetch_add(amount, AcqRel))
    }
}

async fn add_through_daemon(schedule: Schedule<'_>, place: u64, amount: u64) -> Result<u64> {
    let (object, former) = (schedule.object(), schedule.scratch_bytes(WORD as usize)?);
    let step = schedule.fetch(&former, Needs::Everyone, |engine, token| {
        let access = Access {
            window: object.id,
            token,
            position: 0,
            places: 1,
            action: Action::Fetch,
            operator: Operator::Sum as u8,
            element: Element::U64 as u8,
            mode: FloatMode::current(),
        };
        // The reply is as urgent as the access.
        let kind = Kind::Access as u8 | SERVED | if schedule.is_blocking() { 0 } else { URGENT };
        let run = Strided::run(place, WORD as usize).header();
        engine.links.send(
            object.group().proc(0),
            kind,
            &[access.as_bytes(), run.as_bytes(), amount.as_bytes()],
        );
    });
    step?.await?;
    let mut count = 0u64;
    former.pack(0, count.as_mut_bytes());
    Ok(count)
}
