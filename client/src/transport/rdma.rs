//! The rank's half of the [RDMA that daemons do](outrigger_proto::rdma): its requests that have no completion yet.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use outrigger_proto::Proc;
use outrigger_proto::control::Submission;
use outrigger_proto::rdma::{MAX_RDMA_REQUESTS, RdmaBuffer, RdmaRequest, RdmaStatus};
use outrigger_proto::record::Token;
use zerocopy::TryFromBytes;

use super::{Daemon, LateCopy};
use crate::base::buffer::Memory;
use crate::base::heap::Heap;
use crate::base::process::Process;

/// A word of this rank's pool, in which the daemon stores how a request has ended.
struct CompletionWord {
    offset: u64,
    word: &'static AtomicU64,
}

impl CompletionWord {
    fn status(&self) -> Option<RdmaStatus> {
        // Pairs with the daemon's store, which follows the device's last access.
        RdmaStatus::try_read_from_bytes(&self.word.load(Acquire).to_ne_bytes()).ok()
    }
}

struct PendingRequest {
    /// 0 once its operation no longer depends on it.
    token: Token,
    peer: Proc,
    completion: CompletionWord,
}

pub(super) struct RdmaRequests {
    process: &'static Process,
    pending: Vec<PendingRequest>,
    spare: Vec<CompletionWord>,
}

impl RdmaRequests {
    pub fn new(process: &'static Process) -> RdmaRequests {
        RdmaRequests { process, pending: Vec::new(), spare: Vec::new() }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// False if the buffer is not in the pool, or there are too many requests.
    pub fn submit(
        &mut self,
        peer: Proc,
        copy: LateCopy<'_>,
        request: impl FnOnce(RdmaBuffer) -> RdmaRequest,
    ) -> bool {
        let LateCopy { token, buffer, bytes, heap, daemon } = copy;
        if self.pending.len() == MAX_RDMA_REQUESTS {
            return false;
        }
        let Memory::Pool { bytes, allocation } = buffer.memory(heap, bytes) else { return false };
        let Some(completion) = self.spare.pop().or_else(|| self.new_completion(heap)) else { return false };
        completion.word.store(0, Relaxed);
        daemon.deregister_freed(heap);
        heap.mark_registered(allocation.start);
        let buffer = RdmaBuffer { peer, completion: completion.offset, bytes, allocation };
        daemon.submit(&Submission::Rdma(request(buffer)), true);
        self.pending.push(PendingRequest { token, peer, completion });
        true
    }

    #[cold]
    fn new_completion(&self, heap: &mut Heap) -> Option<CompletionWord> {
        let offset = heap.reserve(size_of::<u64>()).ok()?;
        Some(CompletionWord {
            offset,
            word: self.process.pools.words(self.process.me(), offset, 1).ok()?.first()?,
        })
    }

    /// Takes a request that has ended.
    pub fn next_ended(&mut self) -> Option<(Token, Proc, RdmaStatus)> {
        let ended = |(place, request): (usize, &PendingRequest)| Some((place, request.completion.status()?));
        let (place, status) = self.pending.iter().enumerate().find_map(ended)?;
        let PendingRequest { token, peer, completion } = self.pending.remove(place);
        self.spare.push(completion);
        Some((token, peer, status))
    }

    /// Asks for an operation's request to end soon. Unless it `is_awaited`, its end will bear the token 0.
    /// False if the operation has none.
    pub fn cancel(&mut self, daemon: &mut Daemon, token: Token, is_awaited: bool) -> bool {
        let Some(request) = self.pending.iter_mut().find(|request| request.token == token) else {
            return false;
        };
        request.token = if is_awaited { token } else { 0 };
        daemon.submit(&Submission::Rdma(RdmaRequest::Cancel(request.completion.offset)), true);
        true
    }
}

impl Daemon {
    /// Lets the daemon unpin what has been freed. It must know before that memory is in a request again.
    pub fn deregister_freed(&mut self, heap: &mut Heap) {
        while let Some(allocation) = heap.take_deregistration() {
            self.submit(&Submission::Rdma(RdmaRequest::Deregister(allocation)), true);
        }
    }
}
