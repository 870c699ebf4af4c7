//! Strings, which Fortran pads with blanks. Their lengths follow a procedure's other arguments.

use std::ffi::c_int;
use std::slice;

use crate::{NULL, Pointer, c, sentinels};

/// The address and the length of a string. For an array it is the length of each.
pub type Characters = (Pointer, c_int);

/// A string with a terminator.
pub struct Text(Vec<u8>);

unsafe fn unpadded<'a>((start, length): Characters, index: usize) -> &'a [u8] {
    let Ok(length @ 1..) = usize::try_from(length) else { return &[] };
    // SAFETY: the program's promise.
    let all = unsafe { slice::from_raw_parts(start.cast::<u8>().add(index * length), length) };
    &all[..all.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

impl Text {
    fn of(bytes: &[u8]) -> Text {
        Text([bytes, &[0]].concat())
    }

    fn without_leading_blanks(bytes: &[u8]) -> Text {
        Text::of(&bytes[bytes.iter().take_while(|&&byte| byte == b' ').count()..])
    }

    pub unsafe fn trimmed(text: Characters) -> Text {
        // SAFETY: the program's promise.
        Text::without_leading_blanks(unsafe { unpadded(text, 0) })
    }

    /// For a name, in which leading blanks count.
    pub unsafe fn trimmed_end(text: Characters) -> Text {
        // SAFETY: the program's promise.
        Text::of(unsafe { unpadded(text, 0) })
    }

    pub fn as_c(&mut self) -> Pointer {
        self.0.as_mut_ptr().cast()
    }
}

/// Room for any string that C's functions give. Until one has, it holds no terminator.
pub struct Room(Vec<u8>);

impl Room {
    pub fn new() -> Room {
        Room(vec![b' '; c::MPI_MAX_LIBRARY_VERSION_STRING.max(2048) as usize])
    }

    pub fn as_c(&mut self) -> Pointer {
        self.0.as_mut_ptr().cast()
    }

    pub unsafe fn store(&self, variable: Pointer, length: c_int) {
        let (Some(end), Ok(length @ 1..)) =
            (self.0.iter().position(|&byte| byte == 0), usize::try_from(length))
        else {
            return;
        };
        // SAFETY: the program's promise.
        let variable = unsafe { slice::from_raw_parts_mut(variable.cast::<u8>(), length) };
        let (text, padding) = variable.split_at_mut(end.min(length));
        text.copy_from_slice(&self.0[..text.len()]);
        padding.fill(b' ');
    }
}

/// C's size for a string of this length. A size of 0 only asks for the length.
pub fn with_terminator(length: c_int) -> c_int {
    length.saturating_add(c_int::from(length > 0))
}

pub fn without_terminator(size: c_int) -> c_int {
    size - c_int::from(size > 0)
}

/// The commands or the arguments of a spawn, as C has them.
#[derive(Default)]
pub struct Words {
    /// One for each program.
    entries: Vec<Pointer>,
    texts: Vec<Text>,
    lists: Vec<Vec<Pointer>>,
}

impl Words {
    fn keep(&mut self, word: &[u8]) -> Pointer {
        self.texts.push_mut(Text::without_leading_blanks(word)).as_c()
    }

    pub unsafe fn commands(array: Characters, programs: c_int) -> Words {
        let mut words = Words::default();
        // SAFETY: the program's promise.
        words.entries =
            (0..programs).map(|index| words.keep(unsafe { unpadded(array, index as usize) })).collect();
        words
    }

    /// Each program has a row of the array, which ends in a blank string.
    pub unsafe fn arguments(array: Characters, programs: c_int) -> Words {
        let mut words = Words::default();
        let programs = if sentinels::arguments(array.0).is_null() { 0 } else { programs.max(0) as usize };
        for program in 0..programs {
            // SAFETY: the program's promise.
            let row = (program..).step_by(programs).map(|index| unsafe { unpadded(array, index) });
            let list =
                row.take_while(|word| !word.is_empty()).map(|word| words.keep(word)).chain([NULL]).collect();
            words.entries.push(words.lists.push_mut(list).as_mut_ptr().cast());
        }
        words
    }

    pub fn as_c(&mut self) -> Pointer {
        if self.entries.is_empty() { NULL } else { self.entries.as_mut_ptr().cast() }
    }

    pub fn first(&self) -> Pointer {
        self.entries.first().copied().unwrap_or(NULL)
    }
}
