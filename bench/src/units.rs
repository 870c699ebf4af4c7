//! Sizes, counts and times, as people read and type them.

const BINARY: [&str; 4] = ["B", "KiB", "MiB", "GiB"];

/// Three significant digits, or all of a larger whole number.
pub fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - (value * 1.0005).log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// A size in the largest binary unit that divides it, such as `3 KiB`.
pub fn bytes(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(BINARY.len() - 1) };
    format!("{} {}", bytes >> (10 * power), BINARY[power])
}

/// A whole number with commas between its thousands.
pub fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// In the largest of `units`, each a thousand times the last, that leaves a whole part.
pub fn scaled(value: f64, units: &[&str]) -> String {
    let power = (((value * 1.0005).log10() / 3.0) as usize).min(units.len() - 1);
    let number = figure(value / 1000f64.powi(power as i32));
    let number =
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { &number };
    format!("{number} {}", units[power])
}

/// A time to three digits, in a unit from ns to s.
pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

/// Reads `512`, `4K`, `4kB` or `4 KiB`. Every prefix is a power of 1,024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    shift
        .and_then(|shift| number.parse::<u64>().ok()?.checked_mul(1 << shift))
        .ok_or_else(|| format!("{text:?} is not a size; write a whole number, as in 512, 4K or 64MiB"))
}

/// Reads a list of values and ranges, as in `0..64,1000`. A range grows by `factor`, from 0 to 1, and
/// includes both its ends.
pub fn parse_sweep(
    text: &str,
    factor: u64,
    parse: impl Fn(&str) -> Result<u64, String>,
) -> Result<Vec<u64>, String> {
    let mut values = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once("..").unwrap_or((item, item));
        let (first, last) = (parse(first)?, parse(last)?);
        if first > last {
            return Err(format!("the range {item:?} runs backwards"));
        }
        let next = |&value: &u64| (value < last).then(|| value.saturating_mul(factor).clamp(1, last));
        values.extend(std::iter::successors(Some(first), next));
    }
    values.sort_unstable();
    values.dedup();
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits() {
        assert_eq!(
            [0.0, 0.012345, 0.9999, 12.34, 123456.7].map(figure),
            ["0", "0.0123", "1.00", "12.3", "123457"]
        );
        assert_eq!(
            [0.5, 100.0, 999.9, 2500.0, 7e12].map(time),
            ["0.5 ns", "100 ns", "1 µs", "2.5 µs", "7000 s"]
        );
        assert_eq!([0, 1025, 3 << 10, 64 << 20].map(bytes), ["0 B", "1025 B", "3 KiB", "64 MiB"]);
        assert_eq!([999, 1000, 1_002_003].map(count), ["999", "1,000", "1,002,003"]);
    }

    #[test]
    fn a_sweep_includes_both_ends() {
        let sizes = |text| parse_sweep(text, 2, parse_bytes);
        assert_eq!(sizes("0..5"), Ok(vec![0, 1, 2, 4, 5]));
        assert_eq!(sizes("1 MiB, 3..12,4kB,4K"), Ok(vec![3, 6, 12, 4096, 1 << 20]));
        for wrong in ["", "8,", "1.5M", "-1", "4..2", "4X", "99999999999G"] {
            assert!(sizes(wrong).is_err(), "{wrong}");
        }
    }
}
