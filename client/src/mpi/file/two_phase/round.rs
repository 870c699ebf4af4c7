//! One round of two-phase I/O.
//!
//! A member sends a header for each domain that its posted span overlaps, so an aggregator knows whom to expect. Then
//! come the strides that do not fit a header, and then the data. All have one tag, so both sides take them in that
//! order, and each kind in the order of the domains. An aggregator's data moves straight to or from its *image* of the
//! domain, so its memory does not grow with the number of members.

use std::iter::empty;
use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::strides::{EvenRuns, Strides, union};
use super::{Share, TwoPhase, overlaps};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::collective::Team;
use crate::mpi::file::posix::Descriptor;
use crate::mpi::file::runs::{SKEW_BYTES, skew};
use crate::mpi::file::transfer::Direction;
use crate::progress::Temp;

/// A vector that is cut at both ends has so many strides.
const INLINE: usize = 3;

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct StridesHeader {
    count: u32,
    first: [EvenRuns; INLINE],
}

const HEADER_BYTES: usize = size_of::<StridesHeader>();

/// A rank, and what goes to it or comes from it.
type Addressed<'s> = (usize, Buffer<'s>);

/// This rank's data in one domain.
struct Piece<'s> {
    aggregator: usize,
    strides: Strides,
    /// Of its range of the stream.
    part: Range<usize>,
    /// Where the data is packed, unless it lies so in the program's buffer.
    packed: Option<Temp<'s>>,
    data: Buffer<'s>,
}

/// A domain that this rank is the aggregator of.
struct OwnDomain<'s> {
    start: u64,
    image: Buffer<'s>,
    members: Vec<(usize, Strides)>,
}

pub(super) struct EndedRound<'s> {
    /// The result of this rank's accesses: an offset at or after the end of the file, if it has met that.
    pub end_of_file: Result<Option<u64>>,
    /// What has been read, and is still packed.
    pieces: Vec<Piece<'s>>,
}

impl EndedRound<'_> {
    /// Completes the share's buffer, as far as it is done.
    pub fn unpack(self, share: &Share<'_>) {
        for Piece { part, packed, .. } in
            self.pieces.into_iter().filter(|piece| piece.part.start < share.done)
        {
            if let Some(packed) = packed {
                share.buffer.unpack_from(part.start, &packed.part(0, part.end.min(share.done) - part.start));
            }
        }
    }
}

impl<'s> TwoPhase<'s> {
    /// It fails only where the round can't go on, as after a fault. An aggregator keeps its `images` for the next.
    pub(super) async fn round(
        &self,
        team: Team<'s>,
        mut share: Option<&mut Share<'s>>,
        images: &mut Option<Temp<'s>>,
    ) -> Result<EndedRound<'s>> {
        let (rank, mut pieces, mut served) = (team.rank(), Vec::new(), Vec::new());
        let own_span = self.spans.of(rank);
        for (index, domain) in self.domains.of_round(self.spans.min(0)..self.spans.max(1)) {
            if overlaps(own_span, &domain) {
                pieces.push(self.piece(share.as_deref_mut(), self.aggregators[index], &domain)?);
            }
            if self.aggregators[index] == rank {
                let members = self.spans.ranks(|span| overlaps(span, &domain));
                let members = members.map(|member| (member, Strides::default())).collect();
                served.push(OwnDomain {
                    start: domain.start,
                    image: self.image(images, served.len(), domain.start)?,
                    members,
                });
            }
        }

        let (headers, _kept) = self.describe(&pieces)?;
        let described = team.transfer(headers, empty::<Addressed<'s>>());
        let own_data = || {
            pieces.iter().filter(|piece| !piece.part.is_empty()).map(|piece| (piece.aggregator, &piece.data))
        };
        if self.direction == Direction::Write {
            let sent = team.transfer(own_data(), empty::<Addressed<'s>>());
            self.receive_strides(team, &mut served).await?;
            team.transfer(empty::<Addressed<'s>>(), data_of(&served)?).await?;
            // Others may need this rank for their copies, so it goes to the disk only after those.
            described.await.and(sent.await)?;
            let stored = self.schedule.unless_recalled(self.on_disk(served, store)).await?;
            return Ok(EndedRound { end_of_file: stored.map(|_| None), pieces: Vec::new() });
        }

        self.receive_strides(team, &mut served).await?;
        described.await?;
        let loaded = self.on_disk(served.iter().map(OwnDomain::outline).collect(), load).await;
        // Each member gets its message whatever has happened, if a shorter one.
        let ends = loaded.clone().unwrap_or_else(|_| vec![Some(0); served.len()]);
        let mut replies = Vec::new();
        for (served, end) in served.iter_mut().zip(&ends) {
            for (member, strides) in &mut served.members {
                end.iter().for_each(|&end| strides.truncate(end));
                replies.push((*member, strides.within(&served.image)?));
            }
        }
        team.transfer(replies, own_data()).await?;
        let end_of_file = served.iter().zip(ends).find_map(|(served, end)| Some(served.start + end? as u64));
        Ok(EndedRound { end_of_file: loaded.map(|_| end_of_file), pieces })
    }

    /// Takes from the `share` what lies in a domain.
    fn piece(
        &self,
        share: Option<&mut Share<'s>>,
        aggregator: usize,
        domain: &Range<u64>,
    ) -> Result<Piece<'s>> {
        let mut piece = Piece {
            aggregator,
            strides: Strides::default(),
            part: 0..0,
            packed: None,
            data: Buffer::empty(),
        };
        let Some(Share { buffer, range, done }) = share else { return Ok(piece) };
        piece.part = *done..range.bytes_before(domain.end);
        *done = piece.part.end;
        range.runs(piece.part.clone(), |offset, length| {
            let start = (offset - domain.start) as usize;
            piece.strides.push(start..start + length);
            Ok(())
        })?;
        piece.data = match buffer.dense() {
            Some(dense) => dense.part(piece.part.start, piece.part.len()),
            None => {
                let packed = piece.packed.insert(self.schedule.scratch_bytes(piece.part.len())?);
                if self.direction == Direction::Write {
                    buffer.pack_into(piece.part.start, packed);
                }
                Buffer::clone(packed)
            }
        };
        Ok(piece)
    }

    /// Memory for this rank's domain of that `number` in a round, which starts at the offset `start`.
    fn image(&self, images: &mut Option<Temp<'s>>, number: usize, start: u64) -> Result<Buffer<'s>> {
        let width = self.domains.longest;
        let images = match images {
            Some(images) => images,
            None => images
                .insert(self.schedule.scratch_bytes(self.domains.per_aggregator * (width + SKEW_BYTES))?),
        };
        let room = images.part(number * (width + SKEW_BYTES), width + SKEW_BYTES);
        Ok(room.part(skew(room.base(), start), width))
    }

    /// The messages that tell the aggregators of the pieces, and the memory that those lie in.
    fn describe(&self, pieces: &[Piece<'s>]) -> Result<(Vec<Addressed<'s>>, Temp<'s>)> {
        let (mut bytes, mut places) = (Vec::new(), Vec::new());
        let mut add = |piece: &Piece<'s>, message: &[u8]| {
            places.push((piece.aggregator, bytes.len(), message.len()));
            bytes.extend_from_slice(message);
        };
        for piece in pieces {
            let mut header = StridesHeader { count: piece.strides.0.len() as u32, ..Default::default() };
            header.first.iter_mut().zip(&piece.strides.0).for_each(|(place, stride)| *place = *stride);
            add(piece, header.as_bytes());
        }
        for piece in pieces.iter().filter(|piece| piece.strides.0.len() > INLINE) {
            add(piece, piece.strides.0[INLINE..].as_bytes());
        }
        let kept = self.schedule.copy_of(&bytes)?;
        Ok((places.into_iter().map(|(to, start, length)| (to, kept.part(start, length))).collect(), kept))
    }

    /// Fills in the strides of the members, and drops those that have none.
    async fn receive_strides(&self, team: Team<'s>, served: &mut [OwnDomain<'s>]) -> Result<()> {
        let members: Vec<_> = served.iter_mut().flat_map(|served| &mut served.members).collect();
        let headers = self.schedule.scratch_bytes(members.len() * HEADER_BYTES)?;
        let room = |(index, member): (usize, &&mut (usize, Strides))| {
            (member.0, headers.part(index * HEADER_BYTES, HEADER_BYTES))
        };
        team.transfer(empty::<Addressed<'s>>(), members.iter().enumerate().map(room)).await?;

        let mut long = Vec::new();
        for (index, (member, Strides(strides))) in members.into_iter().enumerate() {
            let mut header = StridesHeader::default();
            headers.pack(index * HEADER_BYTES, header.as_mut_bytes());
            strides.extend(header.first);
            strides.resize(header.count as usize, EvenRuns::default());
            if strides.len() > INLINE {
                let rest = strides[INLINE..].as_mut_bytes();
                long.push((*member, self.schedule.scratch_bytes(rest.len())?, rest));
            }
        }
        team.transfer(empty::<Addressed<'s>>(), long.iter().map(|(member, room, _)| (*member, &**room)))
            .await?;
        long.into_iter().for_each(|(_, room, rest)| room.pack(0, rest));
        served.iter_mut().for_each(|served| served.members.retain(|(_, strides)| !strides.0.is_empty()));
        Ok(())
    }

    /// Does an `access` for each domain.
    async fn on_disk<D: Send + 's, T: Send + 'static>(
        &self,
        domains: Vec<D>,
        access: fn(&mut Descriptor, D) -> Result<T>,
    ) -> Result<Vec<T>> {
        if domains.is_empty() {
            return Ok(Vec::new());
        }
        let work =
            move |file: &mut Descriptor| domains.into_iter().map(|domain| access(file, domain)).collect();
        self.open.on_disk(self.schedule, work).await
    }
}

/// Where in the images the data of each member lies.
fn data_of<'s>(served: &[OwnDomain<'s>]) -> Result<Vec<Addressed<'s>>> {
    let members = served.iter().flat_map(|served| served.members.iter().map(move |member| (served, member)));
    members.map(|(served, (member, strides))| Ok((*member, strides.within(&served.image)?))).collect()
}

impl<'s> OwnDomain<'s> {
    /// The part of the domain from the first byte that any member has to the last.
    fn hull(&self) -> Range<usize> {
        let hulls = self.members.iter().filter_map(|(_, strides)| strides.hull());
        hulls.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    fn outline(&self) -> (u64, Buffer<'s>, Range<usize>) {
        (self.start, self.image.clone(), self.hull())
    }
}

fn in_file(domain: u64, part: &Range<usize>) -> Range<u64> {
    domain + part.start as u64..domain + part.end as u64
}

/// Writes those bytes of an image that a member has sent.
fn store(file: &mut Descriptor, served: OwnDomain<'_>) -> Result<()> {
    let hull = served.hull();
    let runs = union(served.members.iter().map(|(_, strides)| strides), hull.end);
    served.image.write_with(|image| {
        let mut end = hull.start;
        for run in &runs {
            if run.start != end {
                image.copy_within(run.clone(), end);
            }
            end += run.len();
        }
        let runs: Vec<_> = runs.iter().map(|run| in_file(served.start, run)).collect();
        file.coherently(in_file(served.start, &hull), Direction::Write, |file| {
            file.write_runs(&runs, &image[hull.start..end])
        })
    })
}

/// Reads the `hull` of a domain into its image. If that meets the end of the file, it gives where in the domain it has.
fn load(
    file: &mut Descriptor,
    (start, image, hull): (u64, Buffer<'_>, Range<usize>),
) -> Result<Option<usize>> {
    let bytes = in_file(start, &hull);
    let found = file.coherently(bytes.clone(), Direction::Read, |file| {
        image.write_with(|image| file.read(bytes.start, &mut image[hull.clone()]))
    })?;
    Ok((found < hull.len()).then_some(hull.start + found))
}
