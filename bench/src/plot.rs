//! Charts as SVG, on the axes that timings need.
//!
//! ```
//! use outrigger_bench::plot::{Chart, Scale, Series, Stroke};
//!
//! let series = Series { name: "latency".into(), colour: 0, stroke: Stroke::Solid, points: vec![(8.0, 300.0), (4096.0, 900.0)] };
//! let svg = Chart { title: "One way".into(), x: Scale::Bytes, y: Scale::Nanoseconds, series: vec![series] }.svg();
//! ```

use std::error::Error;
use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;

use crate::units;

const WIDTH: u32 = 560;
const FONT: &str = "sans-serif";
/// Told apart by the colour-blind too.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

/// What the values on an axis are. All but names are laid out by their logarithms.
#[derive(Clone)]
pub enum Scale {
    /// Sizes. Zero lies one step before one byte.
    Bytes,
    /// Numbers of things. Zero lies one step before one.
    Count,
    /// Times, labelled from ns to s.
    Nanoseconds,
    /// Throughputs, labelled in powers of 1,000.
    BytesPerSecond,
    /// Rates of operations.
    PerSecond,
    /// From 0 to just short of 1, stretched towards the tail.
    Quantile,
    /// Indices into these, from the top down.
    Names(Vec<String>),
}

/// How a series is drawn. One with a single point is always a dot.
#[derive(Clone, Copy, PartialEq)]
pub enum Stroke {
    /// A thick line.
    Solid,
    /// A thin, pale line.
    Faint,
    /// A dot at each point, with no line.
    Dots,
}

/// One line of a chart, or one set of dots.
pub struct Series {
    /// Its entry in the legend. A series with an empty name has none.
    pub name: String,
    /// An index into a palette of six, which wraps around.
    pub colour: usize,
    /// A line or dots.
    pub stroke: Stroke,
    /// Each as x and y, in the units of the chart's scales.
    pub points: Vec<(f64, f64)>,
}

/// A chart whose axes span all its points.
pub struct Chart {
    /// The caption above it.
    pub title: String,
    /// The horizontal axis.
    pub x: Scale,
    /// The vertical axis.
    pub y: Scale,
    /// They are drawn in order, so the last is on top.
    pub series: Vec<Series>,
}

impl Scale {
    /// Where a value lies. Ticks are at whole places.
    fn place(&self, value: f64) -> f64 {
        match self {
            Scale::Bytes => value.max(0.5).log2(),
            Scale::Quantile => -(1.0 - value).max(1e-9).log10(),
            Scale::Names(_) => -value,
            _ => value.max(0.1).log10(),
        }
    }

    fn label(&self, place: f64) -> String {
        let power = 10f64.powf(place);
        match self {
            Scale::Bytes => units::bytes(place.exp2() as u64),
            Scale::Count if place >= 6.0 => units::scaled(power, &["", "thousand", "million", "billion"]),
            Scale::Count => units::count(power.round() as u64),
            Scale::Nanoseconds => units::time(power),
            Scale::BytesPerSecond => units::scaled(power, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]),
            Scale::PerSecond => units::scaled(power, &["/s", "k/s", "M/s", "G/s"]),
            Scale::Quantile => format!("{:.*}%", (place - 2.0).max(0.0) as usize, 100.0 - 100.0 / power),
            Scale::Names(names) => names.get(-place as usize).cloned().unwrap_or_default(),
        }
    }
}

struct Axis {
    scale: Scale,
    places: Range<f64>,
    ticks: Vec<f64>,
}

impl Axis {
    /// From tick to tick, around all `values`.
    fn around(scale: &Scale, values: impl Iterator<Item = f64>) -> Axis {
        let places: Vec<_> = values.map(|value| scale.place(value)).collect();
        let [low, high] = [f64::min, f64::max].map(|pick| places.iter().copied().reduce(pick).unwrap_or(0.0));
        let whole = low.floor() as i32..=high.ceil() as i32;
        let (mut ticks, margin): (Vec<f64>, _) = match scale {
            Scale::Bytes => {
                let step =
                    [1, 2, 5].into_iter().find(|&step| high - low <= 7.0 * f64::from(step)).unwrap_or(10);
                (whole.filter(|place| place % step == 0).map(f64::from).collect(), 0.5)
            }
            Scale::Names(_) => (whole.map(f64::from).collect(), 0.6),
            Scale::Count => (whole.map(f64::from).collect(), 0.1),
            Scale::Quantile => {
                let mut ticks = Vec::from_iter(whole.map(f64::from).chain([scale.place(0.5)]));
                ticks.sort_by(f64::total_cmp);
                (ticks.split_off(1), 0.1)
            }
            _ if high - low > 1.7 => (whole.map(f64::from).collect(), 0.03),
            _ => (
                whole
                    .flat_map(|place| [1f64, 2.0, 5.0].map(|step| f64::from(place) + step.log10()))
                    .collect(),
                0.03,
            ),
        };
        let first = ticks.iter().copied().rfind(|&tick| tick <= low).unwrap_or(low);
        let last = ticks.iter().copied().find(|&tick| tick >= high).unwrap_or(high);
        ticks.retain(|tick| (first..=last).contains(tick));
        Axis { scale: scale.clone(), places: first - margin..last + margin, ticks }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, place: &f64, (from, to): (i32, i32)) -> i32 {
        let share = (place - self.places.start) / (self.places.end - self.places.start);
        from + (f64::from(to - from) * share).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.places.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, place: &f64) -> String {
        self.scale.label(*place)
    }
}

impl Series {
    fn style(&self) -> ShapeStyle {
        let colour = COLOURS[self.colour % COLOURS.len()];
        if self.stroke == Stroke::Faint {
            colour.mix(0.45).stroke_width(1)
        } else {
            colour.filled().stroke_width(2)
        }
    }
}

impl Chart {
    /// Draws it as an `<svg>` element, for a file of its own or a page.
    pub fn svg(&self) -> String {
        let mut svg = String::new();
        self.draw(&mut svg).expect("drawing into a string does not fail");
        svg
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn Error>> {
        let (height, labels) = match &self.y {
            Scale::Names(names) => (
                18 * names.len() as u32 + 70,
                20 + 7 * names.iter().map(String::len).max().unwrap_or(0) as u32,
            ),
            _ => (310, 70),
        };
        // The legend lies under the chart, where it hides no line.
        let (mut legend, mut at) = (Vec::new(), (70, 10));
        for series in self.series.iter().filter(|series| !series.name.is_empty()) {
            let length = 40 + 7 * series.name.len() as i32;
            if at.0 + length > WIDTH as i32 {
                at = (70, at.1 + 18);
            }
            legend.push((series, at));
            at.0 += length;
        }
        let page = SVGBackend::with_string(svg, (WIDTH, height + at.1 as u32 + 14)).into_drawing_area();
        page.fill(&WHITE)?;
        let (above, below) = page.split_vertically(height);
        for (series, (x, y)) in legend {
            match series.stroke {
                Stroke::Dots => below.draw(&Circle::new((x + 12, y), 4, series.style().stroke_width(0)))?,
                _ => below.draw(&PathElement::new([(x, y), (x + 16, y)], series.style()))?,
            }
            below.draw(&Text::new(series.name.as_str(), (x + 21, y - 5), (FONT, 15)))?;
        }
        let points = || self.series.iter().flat_map(|series| &series.points);
        let (x, y) = (
            Axis::around(&self.x, points().map(|point| point.0)),
            Axis::around(&self.y, points().map(|point| point.1)),
        );
        let mut chart = ChartBuilder::on(&above)
            .caption(&self.title, (FONT, 17))
            .margin(6)
            .margin_right(28)
            .x_label_area_size(24)
            .y_label_area_size(labels)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .label_style((FONT, 14))
            .bold_line_style(BLACK.mix(0.1))
            .axis_style(BLACK.mix(0.4))
            .draw()?;
        for series in &self.series {
            let places = series.points.iter().map(|&(x, y)| (self.x.place(x), self.y.place(y)));
            if series.stroke == Stroke::Dots || series.points.len() == 1 {
                chart
                    .draw_series(places.map(|place| Circle::new(place, 4, series.style().stroke_width(1))))?;
            } else {
                chart.draw_series(LineSeries::new(places, series.style()))?;
            }
        }
        Ok(page.present()?)
    }
}
