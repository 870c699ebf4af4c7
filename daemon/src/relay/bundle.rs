//! How the ranks' records travel on a data lane. Each record of the fabric is a *bundle* of theirs, each
//! behind a label.

use outrigger_proto::route::SERVED;
use outrigger_proto::{Node, Proc};
use smallvec::SmallVec;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::lanes::Lanes;

/// Records up to this length share a bundle. Copying them costs less than sending each.
const SHORT_BYTES: usize = 512;
const BUNDLE_BYTES: usize = 4 << 10;

/// The kind of a record that only gives its `cost` back to the quota of its receiver.
pub const REFUND: u8 = 0;

/// The kind of a record by which the daemons arrange an RDMA transfer. No rank may send one.
pub const RDMA: u8 = SERVED;

/// The header of one record in a bundle.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Label {
    pub from: U32,
    pub to: U32,
    pub cost: U32,
    length: U32,
    pub kind: u8,
}

impl Label {
    pub fn new(from: Proc, to: Proc, kind: u8, cost: u32, length: usize) -> Label {
        let length = (length as u32).into();
        Label { from: from.0.into(), to: to.0.into(), cost: cost.into(), length, kind }
    }

    /// Takes the next record off a bundle.
    pub fn split_off<'a>(bundle: &mut &'a [u8]) -> Option<(Label, &'a [u8])> {
        let label = Label::read_from_bytes(bundle.split_off(..size_of::<Label>())?).ok()?;
        Some((label, bundle.split_off(..label.length.get() as usize)?))
    }
}

/// Collects records for one node after another, and sends them at the latest when it is dropped.
pub struct Bundler<'a> {
    fabric: &'a mut Lanes,
    to: Node,
    /// All but the long payloads, which stay where they are.
    copies: &'a mut Vec<u8>,
    /// For each finished bundle, where it ends in `copies`, and the payload that follows.
    ends: SmallVec<[(usize, &'a [u8]); 8]>,
}

impl<'a> Bundler<'a> {
    /// `scratch` is empty, and is left so.
    pub fn new(fabric: &'a mut Lanes, scratch: &'a mut Vec<u8>) -> Bundler<'a> {
        Bundler { fabric, to: Node(0), copies: scratch, ends: SmallVec::new() }
    }

    /// A record's body is `head` and then `rest`.
    #[inline]
    pub fn add(&mut self, to: Node, label: Label, head: &[u8], rest: &'a [u8]) {
        if self.to != to {
            self.send();
            self.to = to;
        }
        let is_long = head.len() + rest.len() > SHORT_BYTES;
        self.finish_beyond(if is_long { 0 } else { BUNDLE_BYTES });
        self.copies.extend_from_slice(label.as_bytes());
        self.copies.extend_from_slice(head);
        if is_long {
            self.ends.push((self.copies.len(), rest));
        } else {
            self.copies.extend_from_slice(rest);
        }
    }

    /// Finishes the open bundle if it has more than so many bytes.
    #[inline]
    fn finish_beyond(&mut self, bytes: usize) {
        if self.copies.len() - self.ends.last().map_or(0, |&(end, _)| end) > bytes {
            self.ends.push((self.copies.len(), &[]));
        }
    }

    fn send(&mut self) {
        if !self.copies.is_empty() {
            self.finish_beyond(0);
            let mut start = 0;
            let bundles = self.ends.drain(..);
            let bundles =
                bundles.map(|(end, rest)| [&self.copies[std::mem::replace(&mut start, end)..end], rest]);
            self.fabric.send_data(self.to, bundles);
            self.copies.clear();
        }
    }
}

impl Drop for Bundler<'_> {
    fn drop(&mut self) {
        self.send();
    }
}
