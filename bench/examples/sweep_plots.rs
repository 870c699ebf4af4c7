//! Plots what `bench/yardstick/sweep` has printed.
//!
//! Reads its CSV from standard input, and writes `PREFIX-CASE.svg` for each case, given `PREFIX`.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;

use outrigger_bench::plot::{Chart, Scale, Series, Stroke};

/// The sweep's columns, and what a legend calls them.
const RUNTIMES: [(&str, &str); 4] =
    [("ours", "Outrigger"), ("ompi", "Open MPI"), ("mpich", "MPICH"), ("intel", "Intel MPI")];

fn main() -> Result<(), Box<dyn Error>> {
    let prefix = std::env::args().nth(1).ok_or("usage: sweep_plots PREFIX < CSV")?;
    let mut cases = BTreeMap::<String, [Vec<(f64, f64)>; RUNTIMES.len()]>::new();
    for row in csv::Reader::from_reader(io::stdin()).deserialize() {
        let row: BTreeMap<String, String> = row?;
        let cell = |column: &str| row.get(column).filter(|cell| !cell.is_empty());
        let (case, bytes) = cell("case").zip(cell("bytes")).ok_or("a row lacks its case or its bytes")?;
        for (points, (column, _)) in cases.entry(case.clone()).or_default().iter_mut().zip(RUNTIMES) {
            if let Some(microseconds) = cell(column) {
                points.push((bytes.parse()?, microseconds.parse::<f64>()? * 1e3));
            }
        }
    }
    for (case, lines) in cases {
        let measured = lines.into_iter().enumerate().filter(|(_, points)| !points.is_empty());
        let series = measured.map(|(colour, points)| Series {
            name: RUNTIMES[colour].1.into(),
            colour,
            stroke: Stroke::Solid,
            points,
        });
        let path = format!("{prefix}-{case}.svg");
        let chart = Chart { title: case, x: Scale::Bytes, y: Scale::Nanoseconds, series: series.collect() };
        std::fs::write(path, chart.svg())?;
    }
    Ok(())
}
