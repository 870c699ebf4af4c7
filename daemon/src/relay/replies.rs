//! The window server's replies, on their way to the data lane.

use std::ops::Range;

use outrigger_proto::Proc;
use outrigger_proto::record::Kind;
use outrigger_proto::rma::ServerOutput;

use super::bundle::Label;

/// Replies are held here, since the fabric can't be sent to while it is delivering.
#[derive(Default)]
pub struct Replies {
    pub bodies: Vec<u8>,
    pub labels: Vec<(Label, Range<usize>)>,
    /// A lock has been released, so all ranks of the node are to be woken.
    pub wake: bool,
    /// `URGENT` while an access with that flag is served: its origin may be outside the library.
    pub urgency: u8,
}

impl ServerOutput for Replies {
    fn reply(&mut self, target: Proc, origin: Proc, body: &[u8]) {
        let start = self.bodies.len();
        self.bodies.extend_from_slice(body);
        // Its request has paid for it.
        let label = Label::new(target, origin, Kind::Reply as u8 | self.urgency, 0, body.len());
        self.labels.push((label, start..self.bodies.len()));
    }

    fn wake(&mut self) {
        self.wake = true;
    }
}
