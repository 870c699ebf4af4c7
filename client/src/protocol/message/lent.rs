//! Eager messages that lie in a neighbour's bulk slots.
//!
//! A receive that is posted takes each piece as it comes. Otherwise the slots are kept, so the message is still copied only
//! twice.

use outrigger_proto::Proc;
use outrigger_proto::record::{EagerHeader, LentPiece, ReadyToSend};

use super::matching::Body;
use super::receive::store_fragment;
use super::{Arrival, Messages};
use crate::base::object::Slot;
use crate::base::pattern::Pattern;
use crate::protocol::Runtime;
use crate::runtime::Token;
use crate::transport::Loan;

/// A message of which some pieces have come.
#[derive(Default)]
pub(super) struct Incoming {
    bytes: u64,
    receive: Option<Token>,
    loans: Vec<Loan>,
}

impl Messages {
    /// See [`Sink::take_lent`](crate::transport::Sink::take_lent). There is no `slot` if the object has been freed.
    pub fn take_lent(
        &mut self,
        rt: &mut Runtime,
        (slot, from): (Option<Slot>, Proc),
        (lent, data): (&LentPiece, &[u8]),
        keep: Option<impl FnOnce() -> Loan>,
    ) {
        let LentPiece { header: EagerHeader { envelope, bytes }, piece } = *lent;
        let mut incoming = self.lent.remove(&from).unwrap_or_default();
        incoming.bytes += data.len() as u64;
        let mut try_match = |rt: &mut Runtime, incoming: &mut Incoming| {
            let ready = ReadyToSend { envelope, bytes, send: 0, is_registered: 0 };
            incoming.receive = incoming.receive.or_else(|| self.match_early(rt, slot?, from, ready));
            if let Some(receive) = incoming.receive {
                incoming.loans.drain(..).for_each(|loan| store_fragment(rt, receive, loan.bytes()));
            }
        };
        if piece.start == 0 {
            try_match(rt, &mut incoming);
        }
        match incoming.receive {
            Some(receive) => store_fragment(rt, receive, data),
            None => incoming.loans.extend(keep.map(|keep| keep())),
        }
        if incoming.bytes < bytes {
            self.lent.insert(from, incoming);
            return;
        }
        try_match(rt, &mut incoming);
        if let (None, Some(slot)) = (incoming.receive, slot) {
            self.hold(
                rt,
                slot,
                Arrival { label: Pattern::of(&envelope), from, body: Body::Lent(incoming.loans) },
            );
        }
    }
}
