//! When a send may hand its buffer's pages to a socket in place of a copy.
//!
//! The kernel reads those pages later, and they can't be taken back. So the end of the message is copied, and its last bytes wait
//! until the receiver has said that it has read all that was spliced. A send that a fault ends sooner never sends those. Its
//! buffer is thus free at once, and yet no receive ends well with bytes that the program has changed since.

use std::ops::Range;

use outrigger_proto::record::FRAGMENT_GRAIN;

/// A shorter message is copied. Its copy stays in the caches, and is then quicker than taking and freeing each page.
const MESSAGE_BYTES: usize = 4 << 20;
/// So much of a message's end is copied. It is on its way while the receiver's answer is.
const COPIED_BYTES: usize = 128 << 10;
/// A shorter fragment is not worth the calls.
const LEAST_BYTES: usize = 64 << 10;

/// What the kernel has of a send's buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pages {
    Private,
    Spliced,
    /// The receiver has been asked to say when it has read them.
    Draining,
}

/// What a send does next.
#[derive(Debug, PartialEq)]
pub(super) enum Next {
    /// It sends up to so many bytes.
    Splice(usize),
    Copy(usize),
    AskToDrain,
    AwaitAnswer,
}

impl Pages {
    /// For a send that has yet to send this part of its message.
    #[inline]
    pub fn next(self, rest: Range<usize>, can_splice: impl FnOnce() -> bool) -> Next {
        let left = rest.len();
        let is_long = rest.end >= MESSAGE_BYTES && left >= COPIED_BYTES + LEAST_BYTES;
        let all_but = |kept: usize| left.saturating_sub(kept) / FRAGMENT_GRAIN * FRAGMENT_GRAIN;
        match self {
            Pages::Draining if all_but(1) == 0 => Next::AwaitAnswer,
            Pages::Draining => Next::Copy(all_but(1)),
            _ if is_long && can_splice() => Next::Splice(all_but(COPIED_BYTES)),
            Pages::Spliced => Next::AskToDrain,
            Pages::Private => Next::Copy(left),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_byte_goes_only_while_no_page_is_spliced() {
        for left in (0..100).chain((0..40).map(|step| step * 9973)) {
            for (pages, can_splice) in [
                (Pages::Private, true),
                (Pages::Spliced, true),
                (Pages::Spliced, false),
                (Pages::Draining, true),
            ] {
                match pages.next(MESSAGE_BYTES - left..MESSAGE_BYTES, || can_splice) {
                    Next::Copy(bytes) if pages == Pages::Private => assert_eq!(bytes, left),
                    Next::Copy(bytes) | Next::Splice(bytes) => {
                        assert!(0 < bytes && bytes < left && bytes % FRAGMENT_GRAIN == 0)
                    }
                    Next::AskToDrain => assert_eq!(pages, Pages::Spliced),
                    Next::AwaitAnswer => assert!(pages == Pages::Draining && left <= FRAGMENT_GRAIN),
                }
            }
        }
    }
}
