//! The counts of one rank under `mpiexec --profile`. They lie in memory that its daemon has made, and so outlive the rank.
//!
//! Rows are only ever added, and one thread at a time writes a row, with plain stores. A row counts once its key is there.
//! The daemon takes all that it reads for a claim: it bounds each length and index, and each time by its own clock.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use serde::{Deserialize, Serialize};

use super::Words;
use super::atomic::AtomicU64;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::map::{self, Map};

/// Traffic is counted by *blocks* of consecutive ranks, of which a job has at most so many.
pub const BLOCKS: u32 = 256;

/// How many ranks make a block in a job of this size.
pub fn ranks_per_block(ranks: u32) -> u32 {
    ranks.div_ceil(BLOCKS).max(1)
}

/// The clock of all times here, in nanoseconds.
#[inline]
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// When the last session ended, or 0 while one is open.
const FINALIZED: usize = 0;
/// The time in which any thread was in a call, in [`TICK`]s, above [`DEPTH_BITS`] that count those threads. While there
/// are any, the time at which the first came has been subtracted.
const INSIDE: usize = 1;
const UNCOUNTED: usize = 2;
const SITES_USED: usize = 3;
const TRAFFIC_USED: usize = 4;
const TEXT_USED: usize = 5;
const DEPTH_BITS: u32 = 16;
const DEPTH: u64 = (1 << DEPTH_BITS) - 1;
const TICK: u64 = 64;

/// Rows of one kind: the word that counts those in use, where they start, their length and their number.
struct Area {
    used: usize,
    start: usize,
    row_words: usize,
    rows: usize,
}

impl Area {
    const fn end(&self) -> usize {
        self.start + self.row_words * self.rows
    }
}

const SITES: Area = Area { used: SITES_USED, start: 16, row_words: 16, rows: 4096 };
const TRAFFIC: Area = Area { used: TRAFFIC_USED, start: SITES.end(), row_words: 4, rows: 16384 };
const TEXT: Area = Area { used: TEXT_USED, start: TRAFFIC.end(), row_words: 1, rows: 16384 };
/// The last rows are kept for calls with no place, so that a program with very many sites still has its totals.
const PLACELESS_SITES: usize = 1024;
const LONGEST_NAME: usize = 64;
const LONGEST_PATH: usize = 1024;

/// The words of a [`SiteRow`].
mod site {
    pub const NAME: usize = 0;
    pub const FILE: usize = 1;
    pub const IS_SOURCE: usize = 2;
    pub const POSITION: usize = 3;
    pub const CALLS: usize = 4;
    pub const BYTES: usize = 5;
    pub const TIME: usize = 6;
    pub const WAITING: usize = 7;
    /// Of the call that is running, or 0.
    pub const BEGAN: usize = 8;
    /// Of a wait that has yet to be added, or 0.
    pub const ASLEEP_SINCE: usize = 9;
}

/// How data gets from one rank to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DataRoute {
    /// They are on one node.
    SharedMemory,
    /// They have a [lane](crate::lane) of their own.
    DirectLane,
    /// Their daemons relay it.
    Daemons,
}

/// Where a program makes a call.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CallPlace<T = String> {
    /// An object file, and a return address in that.
    Code(T, u64),
    /// A source file, and a line.
    Source(T, u64),
}

/// What tells one row of traffic from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TrafficKey {
    /// That of the peer. `None` for one of another job, or one that is not known.
    pub block: Option<u32>,
    /// How it went.
    pub route: DataRoute,
    /// The library sent it, as a step of a collective call.
    pub is_collective: bool,
}

impl TrafficKey {
    fn word(self) -> u64 {
        u64::from(self.block.unwrap_or(u32::MAX)) << 32
            | u64::from(self.is_collective) << 8
            | (self.route as u64 + 1)
    }

    fn of(word: u64) -> Option<TrafficKey> {
        let routes = [DataRoute::SharedMemory, DataRoute::DirectLane, DataRoute::Daemons];
        Some(TrafficKey {
            block: Some((word >> 32) as u32).filter(|&block| block < BLOCKS),
            route: *routes.get(usize::from(word as u8).checked_sub(1)?)?,
            is_collective: word & 1 << 8 != 0,
        })
    }
}

/// A string in the memory: its first word, and its length in bytes.
#[derive(Clone, Copy)]
pub struct StoredText(u64);

/// A mapping of one rank's counts.
pub struct ProfileMemory(Words);

/// The counts of one call at one place, in one thread.
#[derive(Clone, Copy)]
pub struct SiteRow<'a>(&'a [AtomicU64]);

/// The counts of one thread's messages with one [`TrafficKey`].
#[derive(Clone, Copy)]
pub struct TrafficRow<'a>(&'a [AtomicU64]);

#[inline]
fn add(word: &AtomicU64, amount: u64) {
    word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
}

fn is_name(text: &str) -> bool {
    text.len() > 4 && text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_:".contains(&byte))
}

impl SiteRow<'_> {
    /// Counts a call that begins at `now`.
    #[inline]
    pub fn begin(self, now: u64) {
        add(&self.0[site::CALLS], 1);
        self.0[site::BEGAN].store(now, Relaxed);
    }

    /// Adds the time of the call, which is all waiting if it `was_in_vain`.
    #[inline]
    pub fn end(self, now: u64, was_in_vain: bool) {
        let time = now.saturating_sub(self.0[site::BEGAN].load(Relaxed));
        self.0[site::BEGAN].store(0, Relaxed);
        add(&self.0[site::TIME], time);
        add(&self.0[site::WAITING], if was_in_vain { time } else { 0 });
    }

    /// For the call that is running.
    #[inline]
    pub fn add_bytes(self, bytes: u64) {
        add(&self.0[site::BYTES], bytes);
    }

    /// For a wait that may last until the rank is killed. The next [`SiteRow::add_waiting`] includes it.
    pub fn fall_asleep(self, waiting_since: u64) {
        self.0[site::ASLEEP_SINCE].store(waiting_since, Relaxed);
    }

    /// For the call that is running.
    #[inline]
    pub fn add_waiting(self, time: u64) {
        self.0[site::ASLEEP_SINCE].store(0, Relaxed);
        add(&self.0[site::WAITING], time);
    }
}

impl TrafficRow<'_> {
    /// Counts messages with so many bytes in all.
    #[inline]
    pub fn add(self, messages: u64, bytes: u64) {
        add(&self.0[1], messages);
        add(&self.0[2], bytes);
    }
}

/// A copy of a [`SiteRow`]. A call that has not ended counts until the time of reading.
#[derive(Debug, PartialEq)]
pub struct SiteCounts {
    /// The name of the call.
    pub call: String,
    /// `None` if that is not known, or there were too many.
    pub place: Option<CallPlace>,
    /// How often it was called.
    pub calls: u64,
    /// What it sent, or accessed in a window or a file.
    pub bytes: u64,
    /// In nanoseconds.
    pub time: u64,
    /// The part of `time` in which there was nothing to do.
    pub waiting: u64,
    /// A thread is in this call.
    pub is_running: bool,
}

/// A copy of a [`ProfileMemory`]. Times are in nanoseconds.
#[derive(Debug)]
pub struct RankCounts {
    /// From attaching until finalizing, or else until the time of reading.
    pub elapsed: u64,
    /// The part of that in which some thread was in a call.
    pub inside: u64,
    /// No session is open.
    pub is_finalized: bool,
    /// A call and place has one for each thread that has been there.
    pub sites: Vec<SiteCounts>,
    /// Each with its messages and bytes.
    pub traffic: Vec<(TrafficKey, u64, u64)>,
    /// How many calls and messages have found no row.
    pub uncounted: u64,
}

impl ProfileMemory {
    const BYTES: usize = TEXT.end() * 8;

    /// New counts, and the file by which the rank [opens](ProfileMemory::open) them.
    pub fn create() -> io::Result<(ProfileMemory, OwnedFd)> {
        let (file, map) = map::create("outrigger-profile", Self::BYTES as u64, Self::BYTES)?;
        Ok((ProfileMemory::new(map)?, file))
    }

    /// Maps what the daemon has made.
    pub fn open(file: impl AsFd) -> io::Result<ProfileMemory> {
        ProfileMemory::new(map::open(file, Self::BYTES)?)
    }

    fn new(map: Map) -> io::Result<ProfileMemory> {
        map.keep_from_children()?;
        Ok(ProfileMemory(Words::of(map.into())))
    }

    /// Takes so many rows, unless that would leave fewer than `spare`. It returns the number of the first too.
    fn take(&self, area: &Area, rows: usize, spare: usize) -> Option<(usize, &[AtomicU64])> {
        let grown = |used: u64| used.checked_add(rows as u64).filter(|&it| it <= (area.rows - spare) as u64);
        let first = self.0[area.used].fetch_update(Relaxed, Relaxed, grown).ok()? as usize;
        Some((first, &self.0[area.start + first * area.row_words..][..rows * area.row_words]))
    }

    fn rows(&self, area: &Area) -> impl Iterator<Item = &[AtomicU64]> {
        let used = self.0[area.used].load(Relaxed) as usize;
        self.0[area.start..area.end()].chunks(area.row_words).take(used)
    }

    /// Keeps the name of a call, or else a path. Paths leave a quarter of the room to names.
    pub fn add_text(&self, text: &str, is_path: bool) -> Option<StoredText> {
        let (first, words) =
            self.take(&TEXT, text.len().div_ceil(8), usize::from(is_path) * TEXT.rows / 4)?;
        for (word, part) in words.iter().zip(text.as_bytes().chunks(8)) {
            word.store(part.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
        }
        Some(StoredText((first as u64) << 32 | text.len() as u64))
    }

    fn text(&self, stored: u64, longest: usize) -> Option<String> {
        let (first, length) = ((stored >> 32) as usize, stored as u32 as usize);
        let words = self.0[TEXT.start..].get(first..).filter(|_| (1..=longest).contains(&length))?;
        let bytes = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).take(length);
        Some(String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned())
    }

    /// A new row, if there is room.
    pub fn add_site(&self, call: StoredText, place: Option<CallPlace<StoredText>>) -> Option<SiteRow<'_>> {
        let (_, row) = self.take(&SITES, 1, if place.is_some() { PLACELESS_SITES } else { 0 })?;
        if let Some(place @ (CallPlace::Code(file, position) | CallPlace::Source(file, position))) = &place {
            row[site::FILE].store(file.0, Relaxed);
            row[site::IS_SOURCE].store(matches!(place, CallPlace::Source(..)).into(), Relaxed);
            row[site::POSITION].store(*position, Relaxed);
        }
        // It pairs with the acquire in `read`.
        row[site::NAME].store(call.0, Release);
        Some(SiteRow(row))
    }

    /// A new row, if there is room.
    pub fn add_traffic(&self, key: TrafficKey) -> Option<TrafficRow<'_>> {
        let (_, row) = self.take(&TRAFFIC, 1, 0)?;
        row[0].store(key.word(), Relaxed);
        Some(TrafficRow(row))
    }

    /// For a call or a message that has no row.
    pub fn add_uncounted(&self) {
        self.0[UNCOUNTED].fetch_add(1, Relaxed);
    }

    /// A thread begins a call.
    #[inline]
    pub fn enter(&self, now: u64) {
        let since = |word: u64| if word & DEPTH == 0 { (now / TICK) << DEPTH_BITS } else { 0 };
        let entered = |word: u64| Some(word.wrapping_sub(since(word)).wrapping_add(1));
        let _ = self.0[INSIDE].fetch_update(Relaxed, Relaxed, entered);
    }

    /// A thread ends a call.
    #[inline]
    pub fn leave(&self, now: u64) {
        let until = |word: u64| if word & DEPTH == 1 { (now / TICK) << DEPTH_BITS } else { 0 };
        let left = |word: u64| Some(word.wrapping_add(until(word)).wrapping_sub(1));
        let _ = self.0[INSIDE].fetch_update(Relaxed, Relaxed, left);
    }

    /// Stops the rank's clock as its last session ends, or lets that run on as another starts.
    pub fn set_finalized(&self, is_finalized: bool) {
        self.0[FINALIZED].store(if is_finalized { now() } else { 0 }, Relaxed);
    }

    /// The counts of a rank that attached at `began`. It may still be running.
    pub fn read(&self, began: u64) -> RankCounts {
        let (finalized, inside) = (self.0[FINALIZED].load(Relaxed), self.0[INSIDE].load(Relaxed));
        let now = now().max(began);
        let elapsed = if finalized == 0 { now } else { finalized.clamp(began, now) } - began;
        let running = if inside & DEPTH == 0 { 0 } else { (now / TICK) << DEPTH_BITS };
        let read_site = |row: &[AtomicU64]| {
            // Noise must not crowd the other ranks' calls out of the job's tables.
            let call = self.text(row[site::NAME].load(Acquire), LONGEST_NAME).filter(|it| is_name(it))?;
            let word = |index: usize| row[index].load(Relaxed);
            let since = |index| if word(index) == 0 { 0 } else { now.saturating_sub(word(index)) };
            let place = if word(site::IS_SOURCE) == 0 { CallPlace::Code } else { CallPlace::Source };
            let time = word(site::TIME).saturating_add(since(site::BEGAN)).min(elapsed);
            Some(SiteCounts {
                call,
                place: self
                    .text(word(site::FILE), LONGEST_PATH)
                    .map(|file| place(file, word(site::POSITION))),
                calls: word(site::CALLS),
                bytes: word(site::BYTES),
                time,
                waiting: word(site::WAITING).saturating_add(since(site::ASLEEP_SINCE)).min(time),
                is_running: word(site::BEGAN) != 0,
            })
        };
        let read_traffic = |row: &[AtomicU64]| {
            Some((TrafficKey::of(row[0].load(Relaxed))?, row[1].load(Relaxed), row[2].load(Relaxed)))
        };
        RankCounts {
            elapsed,
            inside: ((inside.wrapping_add(running) >> DEPTH_BITS) * TICK).min(elapsed),
            is_finalized: finalized != 0,
            sites: self.rows(&SITES).filter_map(read_site).collect(),
            traffic: self.rows(&TRAFFIC).filter_map(read_traffic).collect(),
            uncounted: self.0[UNCOUNTED].load(Relaxed),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn threads_that_are_in_calls_at_once_count_once() {
        let (memory, _) = ProfileMemory::create().unwrap();
        let at = |ticks| ticks * TICK;
        memory.enter(at(10));
        memory.enter(at(15));
        memory.leave(at(20));
        memory.leave(at(30));
        memory.enter(at(50));
        memory.leave(at(51));
        assert_eq!(memory.read(0).inside, at(21));
    }

    #[test]
    fn when_places_have_filled_their_rows_calls_still_get_one() {
        let (memory, _) = ProfileMemory::create().unwrap();
        let (call, file) =
            (memory.add_text("MPI_Send", false).unwrap(), memory.add_text("/a.out", true).unwrap());
        let placed = (0..).map_while(|address| memory.add_site(call, Some(CallPlace::Code(file, address))));
        assert_eq!(placed.count(), SITES.rows - PLACELESS_SITES);
        memory.add_site(call, None).unwrap().add_bytes(7);
        let sites = memory.read(0).sites;
        assert_eq!(sites[5].place, Some(CallPlace::Code("/a.out".into(), 5)));
        assert_eq!(
            sites.last().map(|last| (&*last.call, &last.place, last.bytes)),
            Some(("MPI_Send", &None, 7))
        );
    }

    #[test]
    fn whatever_the_memory_holds_what_is_read_is_bounded() {
        let (memory, _) = ProfileMemory::create().unwrap();
        for (seed, mask) in [u64::MAX, 0x3fff_0000_003f, 0xffff_0000_07ff].into_iter().enumerate() {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            memory.0.iter().for_each(|word| word.store(random.u64(..) & mask, Relaxed));
            let name = u64::from_le_bytes(*b"MPI_Send");
            memory.0[TEXT.start..].iter().for_each(|word| word.store(name, Relaxed));
            let began = now();
            let counts = memory.read(began);
            assert!(counts.inside <= counts.elapsed && counts.elapsed <= now() - began);
            assert!(counts.sites.len() <= SITES.rows && counts.traffic.len() <= TRAFFIC.rows);
            assert!(counts.sites.iter().all(|site| site.waiting <= site.time && site.time <= counts.elapsed));
            assert!(counts.sites.iter().all(|site| site.call.chars().count() <= LONGEST_NAME));
            assert!(counts.traffic.iter().all(|(key, ..)| key.block < Some(BLOCKS)));
        }
    }
}
