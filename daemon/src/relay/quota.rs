//! The bound on what the daemons hold between two ranks, whatever those ranks do.
//!
//! The sender's daemon charges each record to the pair, and the receiver's refunds it once the record
//! is in its ring, served or dropped. Past the quota, the sender's ring is left unread. The ranks' own
//! credit is smaller, so only one that ignores it, or fills many windows at once, ever waits here.

use outrigger_proto::Proc;
use rustc_hash::FxHashMap;

pub const QUOTA: u32 = 4 << 20;
const REFUND: u32 = QUOTA / 8;
/// What it takes to hold a record, beyond its body.
const OVERHEAD: usize = 64;

/// The charge for a record that has so many bytes, its reply's included.
pub fn cost(bytes: usize) -> u32 {
    (bytes + OVERHEAD) as u32
}

/// One rank's accounts with the ranks of other nodes.
#[derive(Default)]
pub struct Quotas {
    spent: FxHashMap<Proc, u32>,
    owed: FxHashMap<Proc, u32>,
    /// Refunds that are ready to be sent.
    pub due: Vec<(Proc, u32)>,
}

impl Quotas {
    /// False, and nothing is charged, if the quota is used up.
    pub fn charge(&mut self, to: Proc, cost: u32) -> bool {
        let spent = self.spent.entry(to).or_default();
        let has_room = *spent < QUOTA;
        *spent += if has_room { cost } else { 0 };
        has_room
    }

    pub fn take_refund(&mut self, from: Proc, amount: u32) {
        self.spent.entry(from).and_modify(|spent| *spent = spent.saturating_sub(amount));
    }

    /// Closes the accounts with a dead rank.
    pub fn forget(&mut self, dead: Proc) {
        self.spent.remove(&dead);
        self.owed.remove(&dead);
    }

    /// Notes that a record for this rank is no longer held, so its cost can be refunded.
    pub fn settle(&mut self, from: Proc, cost: u32) {
        let owed = self.owed.entry(from).or_default();
        *owed = owed.saturating_add(cost);
        if *owed >= REFUND {
            self.due.push((from, std::mem::take(owed)));
        }
    }
}
