//! The tree through which a node's ranks pass long data in shared memory, however many they are.
//!
//! Data lies in [slots](super::slots) and is read in place. Messages carry only *notes*, which say where, and empty
//! answers, which say that a slot has been read. Each NUMA domain has a subtree, so data crosses to or from it once.

use smallvec::SmallVec;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Team;
use super::numa::{self, Domain};
use super::ranks::{NONE, counts_differ};
use super::slots::PoolSlots;
use crate::base::buffer::Buffer;
use crate::progress::Temp;
use crate::{Class, Datatype, Result};

/// With fewer ranks or bytes, finding their domains costs more than it saves.
const NUMA_RANKS: usize = 16;
const NUMA_BYTES: usize = 256 << 10;

const MARK: u16 = 0xd0e5;

/// Where a segment lies.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Note {
    offset: u64,
    bytes: u64,
    /// The rank whose pool it is in.
    owner: u32,
    is_last: u16,
    /// [`MARK`], unlike the data of a rank whose count has made it take another algorithm.
    mark: u16,
}

impl Note {
    pub fn bytes(self) -> usize {
        self.bytes as usize
    }

    pub fn is_last(self) -> bool {
        self.is_last != 0
    }
}

/// The tree as one rank sees it.
pub(super) struct SharedTree<'s> {
    team: Team<'s>,
    pub parent: Option<usize>,
    pub children: SmallVec<[usize; 16]>,
    /// Whether what comes down is copied to this rank's slots, for the other ranks of its domain.
    pub is_relay: bool,
    /// Room for the one note that is coming or going.
    note: Temp<'s>,
}

/// The parent and the children of a place, where each of so many has the next `radix` that are left.
pub(super) fn family(place: usize, places: usize, radix: usize) -> (Option<usize>, std::ops::Range<usize>) {
    let first = place * radix + 1;
    (place.checked_sub(1).map(|before| before / radix), first.min(places)..(first + radix).min(places))
}

impl<'s> SharedTree<'s> {
    /// For a team on one node that has so many bytes to pass.
    pub async fn new(team: Team<'s>, root: usize, bytes: usize) -> Result<SharedTree<'s>> {
        let is_by_domain = team.size() > NUMA_RANKS && bytes >= NUMA_BYTES;
        let domains = if is_by_domain { numa::domains(team.round_trip()).await? } else { Vec::new() };
        let domain = |rank: usize| -> Domain { domains.get(rank).copied().unwrap_or(0) };
        // The ranks of this domain, and the first of each.
        let (mut near, mut firsts) = <(SmallVec<[usize; 16]>, SmallVec<[usize; 16]>)>::default();
        for rank in (root..team.size()).chain(0..root) {
            near.extend((domain(rank) == domain(team.rank())).then_some(rank));
            if firsts.iter().all(|&first| domain(first) != domain(rank)) {
                firsts.push(rank);
            }
        }
        let (mut parent, mut children) = (None, SmallVec::new());
        for ranks in [&near, &firsts] {
            if let Some(place) = ranks.iter().position(|&rank| rank == team.rank()) {
                let (above, below) = family(place, ranks.len(), team.round_trip().radix(0));
                parent = parent.or(above.map(|place| ranks[place]));
                children.extend_from_slice(&ranks[below]);
            }
        }
        let is_relay = parent.is_some() && near[0] == team.rank() && near.len() > 1;
        let note = team.schedule().scratch_bytes(size_of::<Note>())?;
        Ok(SharedTree { team, parent, children, is_relay, note })
    }

    /// Takes the slot of this turn, for a segment that is copied from or to `other`.
    pub fn take_slot(
        &self,
        (slots, turn): (&mut PoolSlots<'s>, usize),
        bytes: usize,
        other: &Buffer<'_>,
    ) -> Result<Note> {
        let offset = slots.beside(turn, bytes, other)?;
        Ok(Note { offset, bytes: bytes as u64, owner: self.team.rank() as u32, is_last: 0, mark: MARK })
    }

    /// The note for a slot that holds so many bytes.
    pub fn filled(slot: Note, bytes: usize, is_last: bool) -> Note {
        Note { bytes: bytes as u64, is_last: is_last.into(), ..slot }
    }

    /// The segment as items without gaps.
    pub fn items(&self, note: Note, datatype: &Datatype) -> Result<Buffer<'static>> {
        let (schedule, owner) = (self.team.schedule(), note.owner as usize);
        if owner != self.team.rank() {
            schedule.engine().links.count_shared_read(note.bytes());
        }
        schedule.in_pool(self.team.group().proc(owner), note.offset, note.bytes() / datatype.size(), datatype)
    }

    /// Copies a segment to the slot of this turn, and gives the note for that.
    pub fn relay(&self, turn: (&mut PoolSlots<'s>, usize), note: Note, other: &Buffer<'_>) -> Result<Note> {
        let slot = self.take_slot(turn, note.bytes(), other)?;
        self.items(note, Datatype::byte())?.copy_to(&self.items(slot, Datatype::byte())?)?;
        Ok(Note { is_last: note.is_last, ..slot })
    }

    pub async fn receive_note(&self, from: usize) -> Result<Note> {
        let mut note = Note::new_zeroed();
        let received = self.team.receive(from, &self.note).exactly().await;
        received.map_err(|error| if error.class() == Class::Truncate { counts_differ() } else { error })?;
        self.note.pack(0, note.as_mut_bytes());
        if note.mark == MARK { Ok(note) } else { Err(counts_differ()) }
    }

    pub async fn send_note(&self, to: &[usize], note: Note) -> Result<()> {
        self.note.unpack(0, note.as_bytes());
        self.team.transfer(to.iter().map(|&rank| (rank, &*self.note)), NONE).await
    }

    /// Tells these ranks that the slot of their oldest note has been read.
    pub async fn answer(&self, to: &[usize]) -> Result<()> {
        self.team.transfer(to.iter().map(|&rank| (rank, Buffer::empty())), NONE).await
    }

    pub async fn await_answers(&self, from: &[usize]) -> Result<()> {
        for &rank in from {
            self.team.receive(rank, &Buffer::empty()).await?;
        }
        Ok(())
    }
}
