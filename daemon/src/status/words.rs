//! Users' text, times and counts, as a person reads them.

use std::fmt::{self, Display, Formatter};

/// A user's text, which must not steer the terminal, start a line or reverse one.
pub struct Plain<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let steers = |char: char| {
            char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        self.0
            .chars()
            .try_for_each(|char| if steers(char) { char.escape_debug().fmt(out) } else { char.fmt(out) })
    }
}

pub struct Seconds(pub f64);

impl Display for Seconds {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.0 as u64 {
            ..60 => write!(out, "{:.1} s", self.0),
            whole @ ..3600 => write!(out, "{} min {} s", whole / 60, whole % 60),
            whole => write!(out, "{} h {} min", whole / 3600, whole / 60 % 60),
        }
    }
}

pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
