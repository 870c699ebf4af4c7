//! One poll: hands each record and each of the daemon's messages to its protocol, and sends what waits.
//!
//! Before it acts on a death or a retirement it empties the rings from all peers, so whatever they sent earlier is seen
//! earlier.

use outrigger_proto::control::{Completion, NoticeKind};
use outrigger_proto::record::{Envelope, Kind, LentPiece, PostHeader, ReadyToSend};
use outrigger_proto::route::URGENT;
use outrigger_proto::{Id, Proc};
use zerocopy::FromBytes;

use super::Engine;
use crate::base::object::Slot;
use crate::base::pattern::Pattern;
use crate::base::process::corrupt;
use crate::protocol::{Work, settings};
use crate::runtime::{Driver, Token, lane_thread};
use crate::transport::{Links, Loan, Receivers, Sink, header};

/// So many records are read from one ring before the others have their turn.
const BUDGET: usize = 64;

impl Sink for Engine {
    #[inline(always)]
    fn take_record(&mut self, from: Proc, kind: u8, body: &[u8]) {
        if kind & !URGENT == Kind::Eager as u8 {
            let (envelope, data) = header(body);
            return self.take_eager(from, &envelope, data);
        }
        self.take_other_record(from, kind, body);
    }

    fn take_fragment(&mut self, from: Proc, receive: Token, data: &[u8]) {
        if let Some((envelope, data)) = self.messages.take_fragment(&mut self.rt, from, receive, data) {
            self.take_eager(from, &envelope, &data);
        }
    }

    fn take_lent(&mut self, from: Proc, lent: &LentPiece, data: &[u8], keep: Option<impl FnOnce() -> Loan>) {
        let slot = self.slot_for(lent.header.envelope.id);
        self.messages.take_lent(&mut self.rt, (slot, from), (lent, data), keep);
    }

    fn take_start(&mut self, from: Proc, kind: u8, start: &[u8], len: usize) -> Option<(Token, usize)> {
        let (ready, header) = match Kind::of(kind)? {
            Kind::Fragment => return Some((Token::read_from_prefix(start).ok()?.0, size_of::<Token>())),
            Kind::ReadyToSend => (ReadyToSend::read_from_prefix(start).ok()?.0, size_of::<ReadyToSend>()),
            Kind::Eager => {
                let (envelope, header) = (Envelope::read_from_prefix(start).ok()?.0, size_of::<Envelope>());
                (ReadyToSend { envelope, bytes: (len - header) as u64, send: 0, is_registered: 0 }, header)
            }
            _ => return None,
        };
        let slot = self.rt.objects.find(ready.envelope.id)?;
        self.messages.match_early(&mut self.rt, slot, from, ready).map(|receive| (receive, header))
    }

    fn fill_receive(&mut self, receive: Token, fill: impl FnOnce(&mut [u8]) -> usize) {
        self.messages.fill(&mut self.rt, receive, fill);
    }

    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        &mut self.rt.links
    }
}

impl Engine {
    /// True if anything had come.
    #[inline(always)]
    pub(super) fn receive_all(&mut self) -> bool {
        let mut receivers = self.rt.receivers.take().expect("no protocol polls");
        let mut has_worked = receivers.poll(BUDGET, self.rt.alerts.take(), self);
        if receivers.has_completion() {
            self.take_completions(&mut receivers);
            has_worked = true;
        }
        receivers.wake_stalled_daemon();
        // There is nothing to drop, which the compiler can't know.
        std::mem::forget(self.rt.receivers.replace(receivers));
        has_worked | self.exchanges.poll(&mut self.rt)
    }

    /// True if anything went, or a late copy has ended.
    #[inline(always)]
    pub(super) fn send_all(&mut self) -> bool {
        !(self.rt.is_idle() && self.messages.is_idle() && self.one_sided.is_idle()) && self.flush()
    }

    #[inline(never)]
    fn flush(&mut self) -> bool {
        let (rt, mut has_worked) = (&mut self.rt, false);
        while let Some((token, has_moved_all)) = rt.next_ended_copy() {
            match rt.ops.work(token) {
                Some(Work::Access(_)) => self.one_sided.take_ended_copy(rt, token, has_moved_all),
                _ => self.messages.take_ended_copy(rt, token, has_moved_all),
            }
            has_worked = true;
        }
        has_worked |= rt.links.flush()
            | self.messages.flush(rt)
            | self.one_sided.answer_ended(rt)
            | self.one_sided.serve_deferred(rt)
            | rt.links.flush_lanes(&mut rt.daemon);
        rt.links.set_unfinished(has_worked && (rt.links.has_backlog() || !self.messages.is_idle()));
        has_worked | rt.daemon.flush()
    }

    /// The slot for a message that has come, unless this rank has freed its object.
    #[inline(always)]
    fn slot_for(&mut self, id: Id) -> Option<Slot> {
        self.rt
            .objects
            .find(id)
            .or_else(|| self.lifecycle.add_placeholder(&mut self.rt, &mut self.messages, id))
    }

    #[inline(always)]
    fn take_eager(&mut self, from: Proc, envelope: &Envelope, data: &[u8]) {
        if let Some(slot) = self.slot_for(envelope.id) {
            self.messages.take_eager(&mut self.rt, slot, from, Pattern::of(envelope), data);
        }
    }

    #[inline(never)]
    fn take_other_record(&mut self, from: Proc, kind: u8, body: &[u8]) {
        let rt = &mut self.rt;
        match Kind::of(kind).unwrap_or_else(|| corrupt("a record is of no known kind")) {
            Kind::EagerHeader => self.messages.take_eager_header(from, header(body).0),
            Kind::ReadyToSend => {
                let (ready, head) = header::<ReadyToSend>(body);
                if let Some(slot) = self.slot_for(ready.envelope.id) {
                    self.messages.take_ready_to_send(&mut self.rt, slot, from, ready, head);
                }
            }
            Kind::ClearToSend => self.messages.take_clear_to_send(rt, header(body).0),
            Kind::Fragment => {
                let (receive, data) = header(body);
                self.take_fragment(from, receive, data);
            }
            Kind::Drain => rt.links.send(from, Kind::Drained as u8 | URGENT, &[body]),
            Kind::Drained => self.messages.take_drained(rt, header(body).0),
            Kind::Cancel => self.messages.take_cancel(rt, from, header(body).0),
            Kind::Cancelled => self.messages.take_cancelled(rt, header(body).0),
            kind @ (Kind::Pause | Kind::Resume) => self.messages.take_pause(from, kind == Kind::Pause),
            kind @ (Kind::NoHeads | Kind::Heads) => self.messages.allow_heads(from, kind == Kind::Heads),
            Kind::Access => self.one_sided.serve(rt, from, body),
            Kind::LongAccess => self.serve_long_access(from, header(body).0),
            Kind::Reply => {
                if let Some((message, refusal)) = self.one_sided.take_reply(rt, body) {
                    self.abort(message, refusal.into());
                }
            }
            Kind::Transfer => rt.links.take_transfer_note(from, body),
            Kind::Post => {
                let (post, value) = header::<PostHeader>(body);
                if !self.lifecycle.has_tombstone(post.id) {
                    self.exchanges.take_post(rt, from, post, value);
                }
            }
            Kind::Settings => settings::compare(rt, from, body),
            Kind::Recall => self.recalls.take_recall(rt, from, header(body).0),
            Kind::Recalled => self.recalls.take_answer(rt, header(body).0),
            Kind::Revoke => self.take_revoke(header(body).0),
            Kind::Check => self.lifecycle.take_check(rt, from, header(body).0),
            Kind::Retired => self.lifecycle.drop_placeholder(rt, &mut self.messages, header(body).0),
            Kind::Eager | Kind::Bulk | Kind::Lent | Kind::Credit | Kind::Lane => {
                corrupt("a record has come by the wrong way")
            }
        }
    }

    #[inline(never)]
    fn take_completions(&mut self, receivers: &mut Receivers) {
        while let Some(completion) = receivers.next_completion() {
            if !matches!(completion, Completion::Exchanged { .. } | Completion::Lane(..)) {
                receivers.poll(usize::MAX, self.rt.alerts.take(), self);
                self.exchanges.poll(&mut self.rt);
            }
            let rt = &mut self.rt;
            match completion {
                Completion::Notice(notice) => match notice.kind {
                    NoticeKind::Revoke => notice.ids.ids().for_each(|id| self.take_revoke(id)),
                    NoticeKind::Claim { parent } => {
                        self.lifecycle.take_claim(rt, &mut self.messages, parent, notice.ids, notice.members)
                    }
                    NoticeKind::Hurry => self.lifecycle.take_hurry(rt, notice.ids),
                },
                Completion::Checkpoint(id, reply) => self.checkpoints.take_reply(rt, id, reply),
                Completion::Retired(ids) => self.retire(ids),
                Completion::Exchanged { key, posts } => self.exchanges.take_posts(rt, key, posts),
                Completion::Died(proc) => {
                    self.take_death(proc);
                    self.release_seats_with(receivers);
                }
                Completion::Repaired(repair, outcome) => self.keep_verdict(repair, outcome),
                Completion::Lane(peer, tag, news) => {
                    let process = rt.process;
                    rt.links.take_lane_news(peer, tag, news, || lane_thread::start::<Engine>(process));
                }
                Completion::Introduced(answer) => self.introductions.push_back(answer),
                Completion::Met(job) => {
                    receivers.open_relay();
                    rt.process.other_jobs.add(job);
                }
            }
        }
    }
}
