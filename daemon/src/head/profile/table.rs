//! A profile as the lines with which `mpiexec` ends.

use super::document::Profile;
use super::wording::{self, USAGE_HEADINGS, percent, printable};

const CALLS: usize = 6;
const SITES: usize = 8;
const WARNINGS: usize = 6;
/// Of a command or a place, in letters.
const LONGEST: usize = 72;

fn shortened(text: &str) -> String {
    text.char_indices().nth(LONGEST).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

/// The first and the last column are flush left.
fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| match width(column).unwrap_or(0) {
            _ if column + 1 == row.len() => cell.clone(),
            width if column == 0 => format!("{cell:<width$}"),
            width => format!("{cell:>width$}"),
        });
        Vec::from_iter(cells).join("  ")
    };
    rows.iter().map(line).collect()
}

/// It ends with the `notes`.
pub fn text(profile: &Profile, notes: &[String]) -> String {
    let total = &profile.total;
    let share = |seconds| percent(seconds, total.seconds);
    let mut lines = vec![
        format!(
            "in MPI     {} of the time: {} waiting for late ranks, {} moving data",
            share(total.mpi_seconds),
            share(total.waiting_seconds),
            share(total.mpi_seconds - total.waiting_seconds)
        ),
        format!("imbalance  {}: {}", percent(profile.imbalance, 1.0), wording::imbalance(profile)),
    ];
    let routes = wording::routes(profile).map(|(name, volumes)| (name, volumes.total()));
    let routes = routes.into_iter().filter(|(_, volume)| volume.messages > 0 || volume.bytes > 0);
    lines.extend(routes.map(|(name, volume)| format!("route      {name}: {}", wording::volume(volume))));
    let warnings = wording::warnings(profile);
    lines.extend(warnings.iter().take(WARNINGS).map(|line| format!("note       {line}")));
    if warnings.len() > WARNINGS {
        lines.push(format!("note       the page has {} more", warnings.len() - WARNINGS));
    }

    let row = |call: &str, usage: [String; 5], last: String| [&[call.into()], &usage[..], &[last]].concat();
    let heading = |first, last: &str| [Vec::new(), row(first, USAGE_HEADINGS.map(String::from), last.into())];
    let mut rows = Vec::from(heading("by call", "slowest rank"));
    rows.extend(profile.calls.iter().take(CALLS).map(|entry| {
        let slowest = format!("{}: {}", entry.slowest.rank, wording::time(entry.slowest.seconds));
        row(&entry.call, wording::usage(profile, &entry.usage), slowest)
    }));
    rows.extend(heading("by site", "called from"));
    rows.extend(profile.sites.iter().take(SITES).map(|entry| {
        row(&entry.site.call, wording::usage(profile, &entry.usage), shortened(&wording::place(&entry.site)))
    }));
    lines.extend(aligned(&rows));
    lines.extend(["".into(), "calls and bytes are sums over the ranks, and times are means".into()]);
    lines.extend_from_slice(notes);

    let title = format!("profile of {}: {}", shortened(&profile.command), wording::layout(profile));
    let indented =
        |line: &String| if line.is_empty() { "\n".into() } else { format!("\n  {}", printable(line)) };
    printable(&title) + &String::from_iter(lines.iter().map(indented))
}
