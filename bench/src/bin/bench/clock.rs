//! Rank 0's clock, as any rank reads it. Times are in nanoseconds.

use std::time::Duration;
use std::{fs, hint, thread};

use outrigger::{Comm, Result};
use rustix::time::{ClockId, clock_gettime};

const PROBES: usize = 20;

#[inline(always)]
pub fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[derive(Clone, Copy, Default)]
pub struct Clock {
    offset: i64,
}

impl Clock {
    /// Collective. A rank with a clock of its own asks rank 0 the time, and trusts the quickest answer: it
    /// is off by less than half of that round trip.
    pub fn shared(comm: &Comm) -> Result<Clock> {
        let mut sources = vec![[0; 64]; comm.size()];
        comm.allgather(&source(), &mut sources)?;
        let (local, mut best) = (Clock::default(), (i64::MAX, 0));
        for rank in (1..comm.size()).filter(|&rank| sources[rank] != sources[0]) {
            for _ in 0..PROBES {
                let (asked, mut answer) = (local.now(), 0i64);
                if comm.rank() == 0 {
                    comm.recv(&mut answer, rank, 0)?;
                    comm.send(&local.now(), rank, 0)?;
                } else if comm.rank() == rank {
                    comm.send(&answer, 0, 0)?;
                    comm.recv(&mut answer, 0, 0)?;
                    let answered = local.now();
                    best = best.min((answered - asked, answer - asked.midpoint(answered)));
                }
            }
        }
        Ok(Clock { offset: best.1 })
    }

    #[inline(always)]
    pub fn now(self) -> i64 {
        read(ClockId::Monotonic) + self.offset
    }

    /// Leaves the core to others for as long as it can, and still be on time.
    pub fn wait_until(self, due: i64) {
        loop {
            match due - self.now() {
                ..=0 => return,
                1..5_000 => hint::spin_loop(),
                5_000..2_000_000 => thread::yield_now(),
                left => thread::sleep(Duration::from_nanos(left as u64 - 1_000_000)),
            }
        }
    }

    /// The median time from one reading to the next.
    pub fn cost(self) -> i64 {
        let mut gaps = [(); 1001].map(|()| -self.now() + self.now());
        *gaps.select_nth_unstable(500).1
    }
}

/// Processes read the same clock if they share a running kernel and a time namespace.
fn source() -> [u8; 64] {
    let boot =
        fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| outrigger::processor_name().into());
    let namespace = fs::read_link("/proc/self/ns/time").unwrap_or_default();
    let mut bytes = namespace.as_os_str().as_encoded_bytes().iter().chain(&boot);
    [(); _].map(|()| bytes.next().copied().unwrap_or(0))
}
