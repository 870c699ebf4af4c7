//! Jacobi's method on a square plate whose top edge is hot. Each rank has a strip of its rows.
//!
//! A point's next value depends on its four neighbours alone, and the summary uses only exact
//! reductions. So the answer is the same to the last bit, however the rows are shared out.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use outrigger::{Comm, Op, Result};
use serde::{Deserialize, Serialize};

pub const SIDE: usize = 128;
const HOT: f64 = 100.0;

/// The rows of one of `size` ranks.
fn rows_of(rank: usize, size: usize) -> Range<usize> {
    SIDE * rank / size..SIDE * (rank + 1) / size
}

#[derive(Serialize, Deserialize)]
pub struct Strip {
    rows: Range<usize>,
    step: usize,
    /// Its rows, between a copy of the row above and one of the row below.
    points: Vec<f64>,
    /// The same, a step earlier.
    former: Vec<f64>,
}

/// The state of the whole plate.
pub struct Summary {
    step: usize,
    /// The most that any point changed in the last step.
    pub change: f64,
    centre: f64,
    /// Of every bit of every point.
    checksum: u64,
}

impl Strip {
    /// This rank's strip before the first step.
    pub fn cold(comm: &Comm) -> Strip {
        let rows = rows_of(comm.rank(), comm.size());
        let mut points = vec![0.0; (rows.len() + 2) * SIDE];
        if rows.start == 0 {
            points[..SIDE].fill(HOT);
        }
        Strip { rows, step: 0, former: points.clone(), points }
    }

    pub fn step(&self) -> usize {
        self.step
    }

    fn values(&self) -> &[f64] {
        &self.points[SIDE..][..self.rows.len() * SIDE]
    }

    /// One step: each point takes the mean of its neighbours. The side edges stay cold.
    pub fn relax(&mut self, comm: &Comm) -> Result<()> {
        self.trade_borders(comm)?;
        std::mem::swap(&mut self.points, &mut self.former);
        let former = &self.former;
        for row in 1..=self.rows.len() {
            for at in row * SIDE + 1..(row + 1) * SIDE - 1 {
                self.points[at] =
                    (former[at - SIDE] + former[at + SIDE] + former[at - 1] + former[at + 1]) / 4.0;
            }
        }
        self.step += 1;
        Ok(())
    }

    fn trade_borders(&mut self, comm: &Comm) -> Result<()> {
        let above = comm.rank().checked_sub(1);
        let below = Some(comm.rank() + 1).filter(|&rank| rank < comm.size());
        let (row_above, rest) = self.points.split_at_mut(SIDE);
        let (own, row_below) = rest.split_at_mut(self.rows.len() * SIDE);
        outrigger::scope(|scope| {
            let requests = [
                comm.irecv(scope, row_above, above, 0)?,
                comm.irecv(scope, row_below, below, 0)?,
                comm.isend(scope, &own[..SIDE], above, 0)?,
                comm.isend(scope, &own[own.len() - SIDE..], below, 0)?,
            ];
            requests.into_iter().try_for_each(|request| request.wait().map(drop))
        })
    }

    pub fn summarize(&self, comm: &Comm) -> Result<Summary> {
        let (mut change, mut centre, mut checksum) = (0.0, 0.0, 0);
        for ((value, former), place) in
            self.values().iter().zip(&self.former[SIDE..]).zip(self.rows.start * SIDE..)
        {
            change = f64::max(change, (value - former).abs());
            if place == SIDE / 2 * (SIDE + 1) {
                centre = *value;
            }
            let mut hasher = DefaultHasher::new();
            (place, value.to_bits()).hash(&mut hasher);
            checksum ^= hasher.finish();
        }
        let mut summary = Summary { step: self.step, change, centre, checksum };
        comm.allreduce(&change, &mut summary.change, &Op::MAX)?;
        comm.allreduce(&centre, &mut summary.centre, &Op::MAX)?;
        comm.allreduce(&checksum, &mut summary.checksum, &Op::BXOR)?;
        Ok(summary)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary { step, centre, checksum, .. } = self;
        write!(out, "{centre} degrees at the centre after {step} steps, checksum {checksum:016x}")
    }
}
