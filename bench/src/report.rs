//! A run as one HTML page, with its plots inside it and no script.

use std::fmt::Write;

use crate::plot::{Chart, Scale, Series, Stroke};
use crate::results::{Case, Row, Run, quantile_ns};
use crate::{summary, text};

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn amount(row: &Row) -> Option<u64> {
    row.key.bytes.or(row.key.count)
}

/// A figure by size or count, with a line for each variant.
fn lines(variants: &[&[&Row]], stroke: Stroke, figure: impl Fn(&Row) -> Option<f64>) -> Vec<Series> {
    let line = |(colour, rows): (usize, &&[&Row])| Series {
        name: if stroke == Stroke::Solid { rows[0].key.variant.clone() } else { String::new() },
        colour,
        stroke,
        points: rows.iter().filter_map(|row| Some((amount(row)? as f64, figure(row)?))).collect(),
    };
    variants.iter().enumerate().map(line).collect()
}

/// Each variant's time by quantile, for 8 bytes or the largest count, or what is nearest.
fn distribution(rows: &[&Row]) -> Option<Chart> {
    let chosen = rows.iter().min_by_key(|row| {
        row.key.bytes.map(|bytes| bytes.abs_diff(8)).or(row.key.count.map(|count| !count))
    })?;
    let line = |(colour, row): (usize, &&Row)| {
        let histogram = row.histogram();
        let steps = ((row.samples as f64).log10() * 16.0).ceil() as u32;
        let quantiles = (0..=steps).map(|step| 1.0 - 10f64.powf(f64::from(step) / -16.0));
        let points = quantiles.map(|quantile| (quantile, quantile_ns(&histogram, quantile))).collect();
        Series { name: row.key.variant.clone(), colour, stroke: Stroke::Solid, points }
    };
    let variants = rows.chunk_by(|one, other| one.key.variant == other.key.variant).enumerate();
    let alike = variants
        .filter_map(|(colour, rows)| Some((colour, rows.iter().find(|row| amount(row) == amount(chosen))?)));
    let title = format!("Time by percentile, at {}", chosen.key.amount());
    Some(Chart { title, x: Scale::Quantile, y: Scale::Nanoseconds, series: alike.map(line).collect() })
}

fn sweeps(run: &Run, case: &Case) -> Vec<Chart> {
    let rows: Vec<_> = run.rows_of(case).filter(|row| amount(row).is_some()).collect();
    let variants: Vec<_> = rows.chunk_by(|one, other| one.key.variant == other.key.variant).collect();
    let mut charts = Vec::new();
    if rows.len() > variants.len() {
        let (x, by) =
            if rows[0].key.bytes.is_some() { (Scale::Bytes, "size") } else { (Scale::Count, "count") };
        let mut series = lines(&variants, Stroke::Faint, |row| Some(row.p99_ns));
        series.extend(lines(&variants, Stroke::Solid, |row| Some(row.p50_ns)));
        charts.push(Chart {
            title: format!("Time by {by}: p50, and p99 in thin lines"),
            x,
            y: Scale::Nanoseconds,
            series,
        });
        if run.has_rates(case) && rows[0].key.bytes.is_some() {
            let (title, y, figure): (_, _, fn(&Row) -> _) = match case.name.as_str() {
                "message-rate" => ("Messages a second by size", Scale::PerSecond, Row::per_second),
                _ => ("Throughput by size", Scale::BytesPerSecond, Row::bytes_per_second),
            };
            charts.push(Chart {
                title: title.into(),
                x: Scale::Bytes,
                y,
                series: lines(&variants, Stroke::Solid, figure),
            });
        }
    }
    if charts.len() < 2 || case.name == "latency" {
        charts.extend(distribution(&rows));
    }
    charts
}

/// The rows that have no size or count, side by side.
fn overview(run: &Run, cases: &[Case]) -> Vec<Chart> {
    let rows: Vec<_> =
        cases.iter().flat_map(|case| run.rows_of(case)).filter(|row| amount(row).is_none()).collect();
    let chart = |rows: &[&Row]| {
        let dots = |(colour, name): (usize, &str)| {
            let time = |row: &Row| [row.p50_ns, row.p99_ns, row.p999_ns, row.max_ns][colour];
            let points = rows.iter().enumerate().map(|(place, row)| (time(row), place as f64)).collect();
            Series { name: name.into(), colour, stroke: Stroke::Dots, points }
        };
        let series = ["p50", "p99", "p99.9", "max"].into_iter().enumerate().rev().map(dots).collect();
        let names = Scale::Names(rows.iter().map(|row| row.key.to_string()).collect());
        Chart { title: "Time of one operation".into(), x: Scale::Nanoseconds, y: names, series }
    };
    rows.chunks(if rows.len() > 24 { rows.len().div_ceil(4) * 2 } else { 24 }).map(chart).collect()
}

fn figure(charts: &[Chart]) -> String {
    if charts.is_empty() {
        String::new()
    } else {
        format!("<figure>{}</figure>\n", String::from_iter(charts.iter().map(Chart::svg)))
    }
}

fn section(run: &Run, case: &Case) -> String {
    let (name, charts) = (&case.name, sweeps(run, case));
    let mut out =
        format!("<section id=\"{name}\"><h3>{name}</h3><p>{}</p>\n{}", escape(&case.about), figure(&charts));
    out += if charts.is_empty() { "<details open>" } else { "<details>" };
    out += "<summary>Figures</summary><table>\n";
    for (place, line) in text::cells(run, case).iter().enumerate() {
        let tag = if place == 0 { "th" } else { "td" };
        let _ = writeln!(
            out,
            "<tr>{}</tr>",
            String::from_iter(line.iter().map(|cell| format!("<{tag}>{cell}</{tag}>")))
        );
    }
    out + "</table></details></section>\n"
}

/// The whole page: a summary, the run's conditions, and each case's charts and table.
pub fn html(run: &Run) -> String {
    let title = format!("outrigger-bench: {}", escape(run.label.as_ref().unwrap_or(&run.started)));
    let mut out = format!(
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{}</style></head>\n<body><h1>{title}</h1>\n",
        include_str!("report.css")
    );
    out.extend(
        summary::warnings(run).iter().map(|line| format!("<p class=\"warning\">Warning: {line}.</p>\n")),
    );
    let _ = writeln!(out, "<h2>summary</h2>\n<p>{}.</p>\n<dl>", summary::extent(run));
    for (case, figure) in summary::figures(run) {
        let _ = writeln!(out, "<dt><a href=\"#{case}\">{case}</a></dt><dd>{figure}</dd>");
    }
    out += "</dl>\n<h2>conditions</h2>\n<dl>\n";
    for (name, value) in text::facts(run).into_iter().chain([("arguments", run.settings.arguments.join(" "))])
    {
        let _ = writeln!(out, "<dt>{name}</dt><dd>{}</dd>", escape(&value));
    }
    let measured: Vec<_> =
        run.cases.iter().filter(|case| run.rows_of(case).next().is_some()).cloned().collect();
    let groups = || measured.chunk_by(|one, other| one.group == other.group);
    out += "</dl>\n<nav>\n";
    for cases in groups() {
        let links = cases.iter().map(|Case { name, .. }| format!(" <a href=\"#{name}\">{name}</a>"));
        let _ = writeln!(out, "<p><b>{}</b>{}</p>", cases[0].group, String::from_iter(links));
    }
    out += "</nav>\n";
    for cases in groups() {
        let _ = write!(out, "<h2>{}</h2>\n{}", cases[0].group, figure(&overview(run, cases)));
        out.extend(cases.iter().map(|case| section(run, case)));
    }
    if !run.skipped.is_empty() {
        let items = text::skips(run).into_iter().map(|line| format!("<li>{}</li>\n", escape(&line)));
        let _ = write!(out, "<h2>skipped</h2>\n<ul>\n{}</ul>\n", String::from_iter(items));
    }
    out + "</body></html>\n"
}
