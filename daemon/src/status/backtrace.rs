//! Stacks as text: that of a rank which has crashed, and those of a whole job with the equal ones merged.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::rc::Rc;

use outrigger_proto::stack::{CodeFile, Crash, DEPTH};
use rustc_hash::FxHashMap;

use super::overview::JobStatus;
use super::rank_set::RankSet;
use super::sources::{CallStack, Sources, describe};
use super::words::count;
use crate::os;
use crate::symbols::SourceLocation;

/// So many different crashes of one job are printed.
const MOST_CRASHES: usize = 8;

/// A line for each frame, but one for all turns of a function that calls itself.
fn frame_lines(frames: &[SourceLocation]) -> String {
    let (texts, mut number) = (Vec::from_iter(frames.iter().map(describe)), 0);
    let lines = texts.chunk_by(PartialEq::eq).map(|run| {
        let repeats = if run.len() > 1 { format!(" ({} times)", run.len()) } else { String::new() };
        number += run.len();
        format!("\n    #{:<3} {}{repeats}", number - run.len(), run[0])
    });
    lines.collect()
}

/// The crashes of one job.
#[derive(Default)]
pub struct Backtraces {
    sources: Sources,
    /// The frames of those that have been described, each with its rank.
    seen: Vec<(String, u32)>,
}

impl Backtraces {
    /// `None` once the user has been told of enough.
    pub fn describe(&mut self, rank: u32, crash: &Crash) -> Option<String> {
        let directory = Path::new(OsStr::from_bytes(&crash.directory));
        let whole = |file: &CodeFile| CodeFile {
            path: directory.join(OsStr::from_bytes(&file.path)).into_os_string().into_vec(),
            bytes: file.bytes,
        };
        let frames = frame_lines(
            &self.sources.locations(&Vec::from_iter(crash.files.iter().map(whole)), &crash.frames),
        );
        let address = crash.address.map(|address| format!(" at address {address:#x}")).unwrap_or_default();
        let overflow = if crash.is_stack_overflow { ", a stack overflow" } else { "" };
        let title =
            format!("backtrace of rank {rank} ({}{address}{overflow}):", os::signal_name(crash.signal));
        if let Some((_, first)) = self.seen.iter().find(|(seen, _)| *seen == frames) {
            return Some(format!("{title} the same as that of rank {first}"));
        }
        let text = format!("{title}{frames}{}", if crash.frames.len() >= DEPTH { "\n    ..." } else { "" });
        (self.seen.len() < MOST_CRASHES).then(|| self.seen.push((frames, rank))).map(|()| text)
    }
}

/// The stacks of all threads that are the program's, each once, with the ranks that have it.
pub(super) fn of_all_ranks(job: &JobStatus) -> String {
    let mut merged = FxHashMap::<String, (usize, RankSet, u64)>::default();
    let mut texts = FxHashMap::default();
    for rank in &job.ranks {
        let stacks = rank.details.iter().flat_map(|details| {
            let inside = details.waits.iter().chain(&details.polls).map(|wait| (1, &wait.stack));
            inside.chain(details.stacks.iter().map(|(threads, stack)| (*threads, stack)))
        });
        let mut text_of = |stack: &Rc<CallStack>| {
            texts.entry(Rc::as_ptr(stack)).or_insert_with(|| frame_lines(&stack.frames)).clone()
        };
        let mut own: Vec<_> = stacks.map(|(threads, stack)| (threads, text_of(stack))).collect();
        own.extend(
            rank.details
                .is_none()
                .then(|| (1, format!(" none, as the state is \"{}\"", <&str>::from(rank.state)))),
        );
        for (threads, text) in own {
            let place = merged.len();
            let (_, ranks, count) = merged.entry(text).or_insert((place, RankSet::default(), 0));
            ranks.extend([rank.rank]);
            *count += u64::from(threads);
        }
    }
    let mut merged = Vec::from_iter(merged);
    merged.sort_by_key(|(_, (place, ..))| *place);
    let paragraphs = merged.into_iter().map(|(text, (_, ranks, threads))| {
        let threads = if threads > ranks.len() as u64 {
            format!(", {}", count(threads, "thread"))
        } else {
            String::new()
        };
        let text =
            if text.is_empty() { " none, as the thread blocks signals or did not answer" } else { &text };
        format!("  {}{threads}:{text}", ranks.named())
    });
    paragraphs.collect::<Vec<_>>().join("\n")
}
