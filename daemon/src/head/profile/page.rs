//! A profile as one HTML page that needs no other file.
//!
//! Names from the program pass through [`escape`]. The script, which draws the matrix, is given only numbers.

use super::document::{BlockEntry, Profile};
use super::wording::{self, USAGE_HEADINGS, fraction, percent, time};
use crate::job::profile::CallUsage;

/// How the page of every version begins.
pub const OPENING: &str = "<!DOCTYPE html>\n<!-- outrigger-profile -->\n";
/// So many rows of a table are shown until the reader asks for the rest.
const FIRST_ROWS: usize = 15;
/// With more blocks, each is a column of the chart and not a row.
const MOST_ROWS: usize = 24;

fn escape(text: &str) -> String {
    wording::printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// A bar of parts, each with its class and its share of the whole length.
fn bar(parts: &[(&str, f64)]) -> String {
    let part = |(class, share): &(&str, f64)| {
        format!("<i class={class} style=flex-basis:{:.2}%></i>", 100.0 * share)
    };
    format!("<span class=bar>{}</span>", String::from_iter(parts.iter().map(part)))
}

fn tiles(profile: &Profile) -> String {
    let total = &profile.total;
    let share = |seconds| {
        (percent(seconds, total.seconds), format!("{} in a rank, on average", time(total.mean(seconds))))
    };
    let tiles = [
        ("mpi", "in MPI", share(total.mpi_seconds)),
        ("waiting", "waiting for late ranks", share(total.waiting_seconds)),
        ("moving", "moving data", share(total.mpi_seconds - total.waiting_seconds)),
        ("outside", "imbalance", (percent(profile.imbalance, 1.0), wording::imbalance(profile))),
    ];
    let tile = |(class, name, (figure, detail))| {
        format!("<div class=\"tile {class}\"><b>{figure}</b> {name}<small>{detail}</small></div>\n")
    };
    format!("<div class=tiles>\n{}</div>\n", String::from_iter(tiles.map(tile)))
}

fn times_by_rank(profile: &Profile) -> String {
    let (per_block, blocks) = (profile.ranks_per_block, profile.ranks.div_ceil(profile.ranks_per_block));
    let longest =
        profile.blocks.iter().map(|block| block.times.mean(block.times.seconds)).fold(0.0, f64::max);
    let in_rows = blocks as usize <= MOST_ROWS;
    let label_step = if in_rows { 1 } else { blocks.div_ceil(16).next_power_of_two() };
    let entry = |block: u32| {
        let first = block * per_block;
        let last = (first + per_block).min(profile.ranks) - 1;
        let name =
            if first == last { format!("rank {first}") } else { format!("ranks {first}-{last}, on average") };
        let (parts, figures) = match profile.blocks.iter().find(|it| it.first_rank == first) {
            Some(BlockEntry { times, .. }) => {
                let parts = [
                    ("outside", times.seconds - times.mpi_seconds),
                    ("moving", times.mpi_seconds - times.waiting_seconds),
                    ("waiting", times.waiting_seconds),
                ];
                let figures = parts.map(|(class, seconds)| format!("{} {class}", time(times.mean(seconds))));
                (
                    bar(&parts.map(|(class, seconds)| (class, fraction(times.mean(seconds), longest)))),
                    figures.join(", "),
                )
            }
            None => (bar(&[]), "no counts".into()),
        };
        let label = if block.is_multiple_of(label_step) { first.to_string() } else { String::new() };
        format!("<div title=\"{name}: {figures}\"><b>{label}</b>{parts}<small>{figures}</small></div>\n")
    };
    format!(
        "<h2>Time by rank</h2>\n<p class=legend><i class=outside></i>outside MPI <i class=moving></i>moving data \
         <i class=waiting></i>waiting for late ranks <span>A full bar is {}.{}</span></p>\n\
         <div class=\"ranks {}\">\n{}</div>\n",
        time(longest),
        if per_block > 1 { format!(" Each is the mean of {per_block} ranks.") } else { String::new() },
        if in_rows { "rows" } else { "columns" },
        String::from_iter((0..blocks).map(entry))
    )
}

fn traffic(profile: &Profile) -> String {
    let per_block = profile.ranks_per_block;
    let pairs = profile.pairs.iter().map(|pair| {
        let (own, steps) = (pair.volumes.program, pair.volumes.collectives);
        let (from, to) = (pair.from / per_block, pair.to / per_block);
        format!("[{from},{to},{},{},{},{}],", own.bytes, own.messages, steps.bytes, steps.messages)
    });
    let routes = wording::routes(profile).map(|(name, volumes)| {
        let [own, steps] = [volumes.program, volumes.collectives]
            .map(|it| format!("<td>{}<td>{}", wording::bytes(it.bytes), wording::count(it.messages)));
        format!("<tr><td>{name}{own}{steps}\n")
    });
    format!(
        "<h2>Who talks to whom</h2>\n<div class=traffic>\n<canvas id=matrix role=img \
         aria-label=\"Traffic by sender and receiver\">The matrix needs scripts.</canvas>\n<div>\n\
         <form id=choice><p><label><input type=radio name=sender value=0 checked>the program's messages</label>\
         <label><input type=radio name=sender value=2>those of its collectives</label>\
         <p><label><input type=radio name=unit value=0 checked>bytes</label>\
         <label><input type=radio name=unit value=1>messages</label></form>\n\
         <p id=scale><span></span><i></i><span></span>\n<p id=reading>\n\
         <h3>Routes</h3>\n<table><tr><th><th colspan=2>program<th colspan=2>collectives\
         <tr><th><th>bytes<th>messages<th>bytes<th>messages\n{}</table>\n</div></div>\n\
         <script>\nconst ranks = {}, perBlock = {per_block}, pairs = [{}];\n{}</script>\n",
        String::from_iter(routes),
        profile.ranks,
        String::from_iter(pairs),
        include_str!("page.js")
    )
}

/// Each row is a call, its usage, and its last cell as HTML.
fn table(profile: &Profile, title: &str, last: &str, rows: Vec<(&str, &CallUsage, String)>) -> String {
    let longest = rows.first().map_or(0.0, |(_, usage, _)| usage.seconds);
    let row = |(place, (call, usage, last)): (usize, &(&str, &CallUsage, String))| {
        let parts = [("moving", usage.seconds - usage.waiting_seconds), ("waiting", usage.waiting_seconds)];
        format!(
            "<tr{}><td>{}<td>{}<td>{}{last}\n",
            if place < FIRST_ROWS { "" } else { " class=more" },
            escape(call),
            wording::usage(profile, usage).join("<td>"),
            bar(&parts.map(|(class, seconds)| (class, fraction(seconds, longest))))
        )
    };
    let more = format!("<label><input type=checkbox>show all {}</label>", rows.len());
    format!(
        "<h2>{title}</h2>\n<section><table class=usage>\n<tr><th>call<th>{}<th><th>{last}\n{}</table>{}</section>\n",
        USAGE_HEADINGS.join("<th>"),
        String::from_iter(rows.iter().enumerate().map(row)),
        if rows.len() > FIRST_ROWS { &more } else { "" }
    )
}

pub fn html(profile: &Profile) -> String {
    let calls = profile.calls.iter().map(|entry| {
        (
            &*entry.call,
            &entry.usage,
            format!("<td>rank {}: {}", entry.slowest.rank, time(entry.slowest.seconds)),
        )
    });
    let sites = profile.sites.iter().map(|entry| {
        let site = &entry.site;
        let whole = Vec::from_iter(
            [&site.function, &site.file, &site.object].into_iter().flatten().map(|it| escape(it)),
        );
        (
            &*site.call,
            &entry.usage,
            format!("<td title=\"{}\">{}", whole.join("&#10;"), escape(&wording::place(site))),
        )
    });
    let warnings =
        wording::warnings(profile).into_iter().map(|line| format!("<p class=note>{}\n", escape(&line)));
    format!(
        "{OPENING}<html lang=en><meta charset=utf-8>\n<meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=Content-Security-Policy \
         content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>Profile of {command}</title>\n<style>\n{}</style>\n<h1>Profile of <code>{command}</code></h1>\n\
         <p class=layout>{}\n{}{}{}{}{}{}\
         <footer>Calls and bytes are sums over the ranks, and times are means. A call's bytes are those that it sends, \
         or accesses in a window or a file. Made by Outrigger {}.</footer>\n</html>\n",
        include_str!("page.css"),
        wording::layout(profile),
        String::from_iter(warnings),
        tiles(profile),
        times_by_rank(profile),
        table(profile, "Time by call site", "called from", sites.collect()),
        traffic(profile),
        table(profile, "Time by call", "slowest", calls.collect()),
        profile.release,
        command = escape(&profile.command),
    )
}
