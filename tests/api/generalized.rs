//! Requests for operations that the program runs itself.

use std::sync::{Arc, Mutex};
use std::thread;

use outrigger::request::{Completer, Generalized};
use outrigger::{Class, Request, Result, Status, wait_all};

use crate::job::ranks;
use crate::support::failure;

/// Records its callbacks, of which `query` and `free` may fail.
#[derive(Clone, Default)]
struct Chore {
    calls: Arc<Mutex<Vec<&'static str>>>,
    query: Option<Class>,
    free: Option<Class>,
}

impl Chore {
    fn start(&self) -> Result<(Request<'static>, Completer)> {
        Request::generalized(self.clone())
    }

    fn calls(&self) -> Vec<&'static str> {
        self.calls.lock().unwrap().clone()
    }

    fn record(&self, call: &'static str, failure: Option<Class>) -> Result<()> {
        self.calls.lock().unwrap().push(call);
        failure.map_or(Ok(()), |class| Err(class.into()))
    }
}

impl Generalized for Chore {
    fn query(&self) -> Result<Status> {
        self.record("query", self.query).map(|()| Status { bytes: 42, ..Status::EMPTY })
    }

    fn free(&self) -> Result<()> {
        self.record("free", self.free)
    }

    fn cancel(&self, has_ended: bool) -> Result<()> {
        self.record(if has_ended { "cancel too late" } else { "cancel" }, None)
    }
}

#[test]
fn another_thread_completes_a_request_that_is_waited_for() {
    ranks(1).run(|_| {
        let chore = Chore::default();
        let (mut request, completer) = chore.start()?;
        assert!(request.test().is_none());
        let worker = thread::spawn(move || completer.complete().and(completer.complete()));
        assert_eq!(request.wait()?.bytes, 42);
        worker.join().unwrap()?;
        assert_eq!(chore.calls(), ["query", "free"]);
        Ok(())
    });
}

#[test]
fn a_cancel_is_told_whether_the_operation_has_ended() {
    ranks(1).run(|_| {
        let chore = Chore::default();
        let (mut request, completer) = chore.start()?;
        request.cancel().and(completer.complete()).and(request.cancel())?;
        drop(request);
        assert_eq!(chore.calls(), ["cancel", "cancel too late", "free"]);
        Ok(())
    });
}

#[test]
fn a_dropped_request_is_freed_once_by_its_completion() {
    ranks(1).run(|_| {
        let chore = Chore { free: Some(Class::Io), ..Chore::default() };
        let (_, completer) = chore.start()?;
        assert!(chore.calls().is_empty());
        assert_eq!([failure(completer.complete()), failure(completer.complete())], [Some(Class::Io), None]);
        assert_eq!(chore.calls(), ["free"]);
        Ok(())
    });
}

#[test]
fn the_error_of_free_wins_over_that_of_query() {
    ranks(1).run(|_| {
        let mut requests = Vec::new();
        for (query, free) in [(None, None), (Some(Class::Arg), None), (Some(Class::Arg), Some(Class::Io))] {
            let (request, completer) = Chore { query, free, ..Chore::default() }.start()?;
            completer.complete()?;
            requests.push(request);
        }
        requests.push(Chore::default().start()?.0);
        let failures: Vec<_> = wait_all(&mut requests).into_iter().map(failure).collect();
        assert_eq!(failures, [None, Some(Class::Arg), Some(Class::Io), Some(Class::Pending)]);
        Ok(())
    });
}
