//! Recalling data that a member has sent to an aggregator of a file.
//!
//! A fault ends a collective write in each member at its own time. A member that has left the call may write those bytes
//! anew, and an aggregator that stored the old ones after that would undo this. So the member first *recalls* its data. The
//! aggregator begins no store on that file from then on, and answers once it has none running. No fault ends a recall but
//! the aggregator's death.

use outrigger_proto::record::{Kind, Recall};
use outrigger_proto::route::URGENT;
use outrigger_proto::{Id, Proc};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::Runtime;
use crate::base::object::{Object, flag};
use crate::runtime::{Outcome, Token};

#[derive(Default)]
pub(crate) struct Recalls {
    /// The aggregator of each recall that has no answer yet.
    unanswered: FxHashMap<Token, Proc>,
    /// For each file with a store running, the recalls that wait for its end.
    stores: FxHashMap<Id, Vec<(Proc, Token)>>,
}

impl Recalls {
    /// Starts a recall. The token is 0 if it has ended already.
    pub fn recall(&mut self, rt: &mut Runtime, file: &Object, aggregator: Proc) -> Token {
        if aggregator == rt.process.proc || rt.links.is_dead(aggregator) {
            return 0;
        }
        let token = rt.begin_manual();
        self.unanswered.insert(token, aggregator);
        rt.links.send(aggregator, Kind::Recall as u8 | URGENT, &[Recall { id: file.id, token }.as_bytes()]);
        token
    }

    /// False if a member has recalled its data.
    pub fn begin_store(&mut self, file: &Object) -> bool {
        !file.has(flag::RECALLED) && self.stores.insert(file.id, Vec::new()).is_none()
    }

    pub fn end_store(&mut self, rt: &mut Runtime, file: &Object) {
        self.stores.remove(&file.id).into_iter().flatten().for_each(|(to, token)| answer(rt, to, token));
    }

    pub fn take_recall(&mut self, rt: &mut Runtime, from: Proc, Recall { id, token }: Recall) {
        if let Some(slot) = rt.objects.find_open(id) {
            rt.objects.object(slot).set(flag::RECALLED, true);
        }
        match self.stores.get_mut(&id) {
            Some(waiting) => waiting.push((from, token)),
            None => answer(rt, from, token),
        }
    }

    pub fn take_answer(&mut self, rt: &mut Runtime, token: Token) {
        if self.unanswered.remove(&token).is_some() {
            rt.complete(token, Outcome::EMPTY);
        }
    }

    pub fn take_death(&mut self, rt: &mut Runtime, dead: Proc) {
        for (token, _) in self.unanswered.extract_if(|_, aggregator| *aggregator == dead) {
            rt.complete(token, Outcome::EMPTY);
        }
    }
}

fn answer(rt: &mut Runtime, to: Proc, token: Token) {
    rt.links.send(to, Kind::Recalled as u8 | URGENT, &[token.as_bytes()]);
}
