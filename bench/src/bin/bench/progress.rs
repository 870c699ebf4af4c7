//! A line on standard error every few seconds. It is a line and no bar, since a rank writes to a pipe.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::outputs::say;

const EVERY: Duration = Duration::from_secs(5);

pub struct Progress {
    /// `None` if nothing is to be shown.
    shown: Option<Instant>,
    rounds: u32,
    place: String,
}

impl Progress {
    pub fn new(is_shown: bool, rounds: u32) -> Progress {
        Progress { shown: is_shown.then(Instant::now), rounds, place: String::new() }
    }

    pub fn reach(&mut self, round: u32, what: impl Display) {
        self.place = format!("round {} of {}, {what}", round + 1, self.rounds);
        self.tick();
    }

    pub fn tick(&mut self) {
        if let Some(shown) = self.shown.as_mut().filter(|shown| shown.elapsed() >= EVERY) {
            say(&self.place);
            *shown = Instant::now();
        }
    }
}
