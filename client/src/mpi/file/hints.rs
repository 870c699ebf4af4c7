//! The hints of a file.

use super::striping::Striping;
use super::{File, Mode};
use crate::Info;
use crate::base::hints::{Answer, Builtin};
use crate::base::object::Object;

/// The default of a number that depends on the file.
const AUTOMATIC: &str = "automatic";

const PERMISSIONS: Builtin = Builtin {
    key: "file_perm",
    default: "0666",
    at_creation: true,
    consider: |_, value| match u32::from_str_radix(value.trim(), 8) {
        Ok(bits @ ..=0o7777) => Answer::Change(format!("{bits:04o}")),
        _ => Answer::Reject,
    },
    adopt: |_, _| (),
};

pub(super) const SIEVE_BYTES: Builtin = number_hint("ind_rd_buffer_size", "1048576");
pub(super) const CB_BUFFER_SIZE: Builtin = number_hint("cb_buffer_size", "1048576");
pub(super) const CB_NODES: Builtin = number_hint("cb_nodes", AUTOMATIC);
const COLLECTIVE_BUFFERING: Builtin =
    Builtin { default: "true", ..Builtin::boolean::<0>("collective_buffering") };
const STRIPING_UNIT: Builtin =
    Builtin { at_creation: true, consider: consider_striping, ..number_hint("striping_unit", AUTOMATIC) };
const STRIPING_FACTOR: Builtin = Builtin {
    at_creation: true,
    consider: |object, value| match value.trim() {
        "-1" => Answer::Change(Striping::ALL_SERVERS.to_string()),
        _ => consider_striping(object, value),
    },
    ..number_hint("striping_factor", AUTOMATIC)
};

const HINTS: &[Builtin] = &[
    PERMISSIONS,
    SIEVE_BYTES,
    COLLECTIVE_BUFFERING,
    CB_BUFFER_SIZE,
    CB_NODES,
    STRIPING_UNIT,
    STRIPING_FACTOR,
    Builtin::MEMORY_KINDS,
    Builtin::ERROR_RANGE,
    Builtin::ERROR_SCOPE,
];

/// Those of a file that is opened in `mode`.
pub(super) fn table(mode: Mode) -> &'static [Builtin] {
    &HINTS[usize::from(!mode.has(Mode::CREATE))..]
}

/// A hint that is a number from 1 to 2^30.
const fn number_hint(key: &'static str, default: &'static str) -> Builtin {
    Builtin { key, default, at_creation: false, consider: consider_number, adopt: |_, _| () }
}

fn consider_number(_: &Object, value: &str) -> Answer {
    value
        .trim()
        .parse()
        .map_or(Answer::Reject, |number: u64| Answer::Change(number.clamp(1, 1 << 30).to_string()))
}

/// As for Lustre's own tools, 0 asks for the default.
fn consider_striping(object: &Object, value: &str) -> Answer {
    if value.trim().parse() == Ok(0) {
        Answer::Change(AUTOMATIC.to_owned())
    } else {
        consider_number(object, value)
    }
}

/// The value in effect, or 0 if that is left to the library.
pub(super) fn number(object: &Object, hint: &Builtin) -> u64 {
    object.hints.get(hint.key).and_then(|value| value.parse().ok()).unwrap_or(0)
}

pub(super) fn permissions(object: &Object) -> u32 {
    object.hints.get(PERMISSIONS.key).and_then(|value| u32::from_str_radix(&value, 8).ok()).unwrap_or(0)
}

pub(super) fn allows_two_phase(object: &Object) -> bool {
    object.hints.get(COLLECTIVE_BUFFERING.key).is_some_and(|value| value == "true")
}

pub(super) fn asked_striping(object: &Object) -> Striping {
    Striping { unit: number(object, &STRIPING_UNIT), factor: number(object, &STRIPING_FACTOR) }
}

impl File {
    /// `MPI_File_get_info`: every hint in effect, and the `filename` if an info value can hold it.
    pub fn info(&self) -> Info {
        let (mut info, Striping { unit, factor }) = (self.handle.info(), self.open.striping);
        let aggregators = match number(self, &CB_NODES) {
            0 => self.open.aggregators.default_count(self) as u64,
            asked => asked,
        };
        for (hint, value) in [(CB_NODES, aggregators), (STRIPING_UNIT, unit), (STRIPING_FACTOR, factor)] {
            let _ = if value == 0 { info.delete(hint.key) } else { info.set(hint.key, &value.to_string()) };
        }
        let _ = info.set("filename", &self.open.name.to_string_lossy());
        info
    }
}
