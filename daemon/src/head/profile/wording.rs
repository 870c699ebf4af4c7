//! The figures and sentences that a profile's table and its page share. All of it is plain text.

use std::path::Path;

use bytesize::ByteSize;
use rangemap::RangeInclusiveSet;

use super::document::{EndingEntry, NamedSite, Profile};
use crate::job::profile::{CallUsage, Volume, Volumes};

/// The headings for [`usage`].
pub const USAGE_HEADINGS: [&str; 5] = ["calls", "bytes", "time", "waiting", "share"];

/// Replaces what would steer a terminal, or turn the text around it.
pub fn printable(text: &str) -> String {
    let steers = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace(steers, "\u{fffd}")
}

/// With three digits.
pub fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")];
    let Some((size, unit)) = units.into_iter().find(|(size, _)| seconds >= size * 0.9995) else {
        return "0 s".into();
    };
    let value = seconds / size;
    format!("{value:.*} {unit}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// With commas between the thousands.
pub fn count(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", self::count(count / 1000), count % 1000)
    }
}

fn counted(number: impl Into<u64> + Copy, noun: &str) -> String {
    format!("{} {noun}{}", count(number.into()), if number.into() == 1 { "" } else { "s" })
}

pub fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).max(0.0) } else { 0.0 }
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", 100.0 * fraction(part, whole))
}

/// The times are means over the ranks, and the share is that of all their time.
pub fn usage(profile: &Profile, usage: &CallUsage) -> [String; 5] {
    let total = &profile.total;
    [
        count(usage.calls),
        if usage.bytes == 0 { "-".into() } else { bytes(usage.bytes) },
        time(total.mean(usage.seconds)),
        time(total.mean(usage.waiting_seconds)),
        percent(usage.seconds, total.seconds),
    ]
}

/// As in `heat.c:12 in solve`, or `libheat.so+0x1a2b in solve`. A function's parameters are left out.
pub fn place(site: &NamedSite) -> String {
    let name =
        |path: &str| Path::new(path).file_name().map_or(path.into(), |it| it.to_string_lossy().into_owned());
    let position = match (site.file.as_deref().zip(site.line), site.object.as_deref().zip(site.address)) {
        (Some((file, line)), _) => format!("{}:{line}", name(file)),
        (_, Some((object, address))) => format!("{}+{address:#x}", name(object)),
        _ => return "elsewhere".into(),
    };
    let Some(function) = &site.function else { return position };
    let is_parameters = |&(at, _): &(usize, &str)| !function[at..].starts_with("(anonymous");
    let end = function.match_indices('(').find(is_parameters).map_or(function.len(), |(at, _)| at);
    format!("{position} in {}", &function[..end])
}

pub fn layout(profile: &Profile) -> String {
    let seconds = time(profile.total.mean(profile.total.seconds));
    format!("{} on {}, {seconds}", counted(profile.ranks, "rank"), counted(profile.nodes, "node"))
}

pub fn imbalance(Profile { total, .. }: &Profile) -> String {
    let (most, least) = (total.most_outside_mpi, total.least_outside_mpi);
    format!(
        "outside MPI from {} (rank {}) to {} (rank {}), mean {}",
        time(least.seconds),
        least.rank,
        time(most.seconds),
        most.rank,
        time(total.mean(total.seconds - total.mpi_seconds))
    )
}

pub fn routes(Profile { routes, .. }: &Profile) -> [(&'static str, Volumes); 3] {
    [
        ("shared memory", routes.shared_memory),
        ("direct lanes", routes.direct_lanes),
        ("through the daemons", routes.daemons),
    ]
}

pub fn volume(volume: Volume) -> String {
    format!("{} in {}", bytes(volume.bytes), counted(volume.messages, "message"))
}

fn ending(EndingEntry { how, inside, ended }: &EndingEntry) -> String {
    const MOST_RANGES: usize = 6;

    let ranges = RangeInclusiveSet::from_iter(ended.ranks.iter().map(|&rank| rank..=rank));
    let shown = || ranges.iter().take(MOST_RANGES).map(|range| range.clone().into_inner());
    let name = |(first, last)| if first == last { format!("{first}") } else { format!("{first}-{last}") };
    let more = ended.count.saturating_sub(shown().map(|(first, last)| last - first + 1).sum());
    let more = if more > 0 { format!(" and {} more", count(more.into())) } else { String::new() };
    let ranks = format!("{}{more}", Vec::from_iter(shown().map(name)).join(", "));
    let who = if ended.count == 1 { format!("rank {ranks}") } else { format!("each of ranks {ranks}") };
    match inside {
        Some(site) => format!("{who} {how}, in {} at {}", site.call, place(site)),
        None => format!("{who} {how}"),
    }
}

/// What the reader must know before trusting the figures.
pub fn warnings(profile: &Profile) -> Vec<String> {
    let mut lines = Vec::from_iter(profile.endings.iter().map(ending));
    if let missing @ 1.. = profile.ranks.saturating_sub(profile.total.ranks) {
        let ranks = counted(missing, "rank");
        lines.push(format!(
            "the profile lacks {ranks}, which did not initialize MPI or whose daemon was lost"
        ));
    }
    if profile.uncounted > 0 {
        lines.push(format!("{} calls and messages found no room to be counted", count(profile.uncounted)));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_three_digits_and_counts_commas() {
        let times = [0.0, 87e-9, 0.99996e-3, 0.0123, 4321.0].map(time);
        assert_eq!(times, ["0 s", "87.0 ns", "1.00 ms", "12.3 ms", "4321 s"]);
        assert_eq!([999, 1_002_030].map(count), ["999", "1,002,030"]);
    }
}
