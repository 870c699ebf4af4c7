//! The daemons' real protocols and failure detector, on a virtual network.

mod bad_input;
mod costs;
mod examples;
mod faults;
mod lineage;
mod network;
mod oracle;
mod restarts;
mod simulator;
mod wires;

use std::ops::Range;

use outrigger_proto::control::{ExchangeKey, Notice, NoticeKind, Submission, Value};
use outrigger_proto::{Id, Members, Proc, Span};

fn members(procs: impl IntoIterator<Item = u32>) -> Members {
    procs.into_iter().map(Proc).collect()
}

fn id(family: u64, serial: u32) -> Id {
    Id::ROOT.mix(family).nth(serial.into())
}

fn span(family: u64, serials: Range<u32>) -> Span {
    Span::try_from((id(family, serials.start), serials.end - serials.start - 1)).unwrap()
}

fn key(id: Id) -> ExchangeKey {
    ExchangeKey { id, sequence: 0, serial: 0 }
}

fn notice(kind: NoticeKind, ids: Span, members: &Members) -> Notice {
    Notice { kind, ids, members: members.clone() }
}

fn revoke(ids: Span, members: &Members) -> Submission {
    Submission::Notices(vec![notice(NoticeKind::Revoke, ids, members)])
}

fn freed(ids: Span, members: &Members) -> Submission {
    Submission::Freed { ids, members: members.clone() }
}

fn post(key: ExchangeKey, members: &Members, value: u8) -> Submission {
    Submission::Post { key, members: members.clone(), value: Value::from_slice(&[value]) }
}
