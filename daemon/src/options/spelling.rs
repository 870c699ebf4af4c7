//! Turns the spellings of other launchers into what clap reads, and finds where each program's words begin.
//!
//! A long flag may have one dash, a flag of the whole job may stand before any of its programs, and the programs may
//! come from a file.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Arg, ArgAction, Command};

use super::text_file::{self, quoted};

/// The options whose `NAME=VALUE` may also be given as two words.
const SETTINGS: [&str; 2] = ["env", "genv"];

/// Open MPI's older flags, each with the option and the value that it stands for.
const SHORTHANDS: [(&str, &str, &str); 6] = [
    ("byslot", "map-by", "slot"),
    ("bycore", "map-by", "core"),
    ("bysocket", "map-by", "socket"),
    ("bind-to-core", "bind-to", "core"),
    ("bind-to-socket", "bind-to", "socket"),
    ("bind-to-none", "bind-to", "none"),
];

/// The option that names a file of programs.
const PROGRAM_FILE: &str = "app";

/// A command line as clap reads it.
pub struct Spelled {
    /// The words of each program. The first has the flags of the whole job too.
    pub parts: Vec<Vec<OsString>>,
    pub notice: Option<String>,
}

#[derive(Clone)]
struct Flag<'a> {
    option: &'a Arg,
    typed: String,
    values: Vec<OsString>,
}

struct Segment<'a> {
    flags: Vec<Flag<'a>>,
    command: Vec<OsString>,
}

/// `job` has all options, and `part` those that belong to one program.
pub fn respell(words: &[OsString], job: &Command, part: &Command) -> Result<Spelled, String> {
    let (mut segments, mut notice) = (split(words, job)?, None);
    if let Some(path) = segments.iter().find_map(Segment::program_file) {
        let commands: Vec<_> = segments.iter().filter_map(|segment| segment.command.first()).collect();
        notice = commands.first().map(|program| {
            format!(
                "ignoring {}, as the programs are those of {}",
                quoted(&program.to_string_lossy()),
                path.display()
            )
        });
        let common = segments.iter().flat_map(|segment| segment.flags.clone()).collect();
        segments =
            from_file(path, common, job, part).map_err(|cause| format!("{}: {cause}", path.display()))?;
    }
    let (mut common, mut earlier) = (Vec::new(), HashMap::new());
    for segment in &mut segments {
        let flags: Vec<_> = segment.flags.extract_if(.., |flag| !flag.is_of(part)).collect();
        let single = flags.iter().filter(|flag| matches!(flag.option.get_action(), ArgAction::Set));
        for (id, flag) in HashMap::<_, _>::from_iter(single.map(|flag| (flag.option.get_id(), flag))) {
            if earlier.insert(id, flag.values.clone()).is_some_and(|values| values != flag.values) {
                return Err(format!("{} holds for the whole job, and can't differ by program", flag.typed));
            }
        }
        common.extend(flags);
    }
    segments[0].flags.splice(..0, common);
    Ok(Spelled { parts: segments.into_iter().map(Segment::into_words).collect(), notice })
}

/// Splits words at each `:`. There is always one segment.
fn split<'a>(words: &[OsString], syntax: &'a Command) -> Result<Vec<Segment<'a>>, String> {
    words.split(|word| word == ":").map(|words| Segment::read(words, syntax)).collect()
}

/// A line has the flags and the command of one program. The flags of a line without a command join the `common` ones.
fn from_file<'a>(
    path: &Path,
    mut common: Vec<Flag<'a>>,
    syntax: &'a Command,
    part: &Command,
) -> Result<Vec<Segment<'a>>, String> {
    let text = text_file::read(path)?;
    let mut segments = Vec::new();
    let mut lines =
        text_file::lines(&text).filter(|(_, line)| !line.starts_with('#') && !line.starts_with("//"));
    while let Some((number, line)) = lines.next() {
        let mut line = line.to_owned();
        // A backslash that is escaped or in a comment leaves the line whole.
        while line.ends_with('\\') && shlex::split(&line).is_none() {
            line.pop();
            line.extend([" ", lines.next().map_or("", |(_, more)| more)]);
        }
        let words = shlex::split(&line).ok_or_else(|| format!("line {number}: a quotation is not closed"))?;
        let words = Vec::from_iter(words.into_iter().map(OsString::from));
        for mut segment in split(&words, syntax).map_err(|cause| format!("line {number}: {cause}"))? {
            if segment.program_file().is_some() {
                return Err(format!("line {number}: a file of programs can't name another"));
            }
            if segment.command.is_empty() {
                common.append(&mut segment.flags);
                continue;
            }
            // On a command line, the first program's -x would serve all.
            let exports = segment.flags.iter_mut().filter(|flag| flag.option.get_id() == "export");
            exports.for_each(|flag| flag.option = find(syntax, "env").expect("it is an option"));
            segments.push(segment);
        }
    }
    for segment in &mut segments {
        let replaces = |flag: &Flag| {
            flag.option.get_id() == "hosts" && segment.flags.iter().any(|own| own.option == flag.option)
        };
        let inherited: Vec<_> = common.iter().filter(|flag| !replaces(flag)).cloned().collect();
        segment.flags.splice(..0, inherited);
        common.retain(|flag| flag.is_of(part) && flag.option.get_id() != "export");
    }
    if segments.is_empty() { Err("it names no program".into()) } else { Ok(segments) }
}

impl<'a> Segment<'a> {
    /// The program's arguments are left alone.
    fn read(words: &[OsString], syntax: &'a Command) -> Result<Segment<'a>, String> {
        let (mut flags, mut words) = (Vec::new(), words.iter().cloned().peekable());
        while let Some(word) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-") && word != "--")
        {
            let mut flag = Flag::read(&word, syntax)?;
            if flag.values.is_empty() && flag.option.get_action().takes_values() {
                let wanted = flag.option.get_num_args().map_or(1, |range| range.min_values());
                flag.values.extend(words.by_ref().take(wanted));
                if flag.values.len() < wanted {
                    return Err(format!("{} lacks its value", flag.typed));
                }
                if SETTINGS.contains(&flag.option.get_id().as_str())
                    && !flag.values[0].as_encoded_bytes().contains(&b'=')
                    && let Some(value) = words.next()
                {
                    flag.values[0].extend(["=".into(), value]);
                }
            }
            flags.push(flag);
        }
        words.next_if(|word| word == "--");
        Ok(Segment { flags, command: words.collect() })
    }

    fn program_file(&self) -> Option<&Path> {
        self.flags
            .iter()
            .find(|flag| flag.option.get_id() == PROGRAM_FILE)
            .map(|flag| Path::new(&flag.values[0]))
    }

    fn into_words(self) -> Vec<OsString> {
        self.flags.into_iter().flat_map(Flag::into_words).chain(["--".into()]).chain(self.command).collect()
    }
}

impl<'a> Flag<'a> {
    /// Reads `-name`, `--name`, either with `=VALUE`, or a letter with its value, as in `-n4`.
    fn read(word: &OsStr, syntax: &'a Command) -> Result<Flag<'a>, String> {
        let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=');
        let typed = String::from_utf8_lossy(halves.next().unwrap_or_default()).into_owned();
        let name = typed.trim_start_matches('-');
        let owned = |value: &[u8]| OsStr::from_bytes(value).to_owned();
        if let Some(option) = find(syntax, name) {
            return Ok(Flag { option, values: halves.map(owned).collect(), typed });
        }
        if let Some((_, long, value)) = SHORTHANDS.iter().find(|(short, ..)| *short == name) {
            let option = find(syntax, long).expect("it is an option");
            return Ok(Flag { option, values: vec![value.into()], typed });
        }
        let lowered = name.to_ascii_lowercase();
        // Lest -xterm be taken for -x term, or -Hostfile for -H ostfile.
        if let [b'-', letter, value @ ..] = word.as_bytes()
            && let Some(option) = find(syntax, &char::from(*letter).to_string())
            && option.get_action().takes_values()
            && find(syntax, &lowered).is_none()
            && (*letter == b'H' || value.first().is_some_and(|first| !first.is_ascii_lowercase()))
        {
            return Ok(Flag { option, values: vec![owned(value)], typed });
        }
        let likeness = |known: &&str| {
            strsim::jaro_winkler(&lowered, known) + strsim::normalized_damerau_levenshtein(&lowered, known)
        };
        let known = syntax.get_arguments().flat_map(long_names);
        let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
        let dashes = if typed.starts_with("--") { "--" } else { "-" };
        Err(format!("{} is not a known flag; the nearest is '{dashes}{nearest}'", quoted(&typed)))
    }

    fn is_of(&self, syntax: &Command) -> bool {
        syntax.get_arguments().any(|option| option.get_id() == self.option.get_id())
    }

    /// A lone value follows an `=`, so that it may begin with a dash.
    fn into_words(mut self) -> Vec<OsString> {
        let short = || format!("-{}", self.option.get_short().unwrap_or_default());
        let mut name = OsString::from(self.option.get_long().map_or_else(short, |long| format!("--{long}")));
        if self.values.len() == 1 {
            name.extend(["=".into(), self.values.remove(0)]);
        }
        [name].into_iter().chain(self.values).collect()
    }
}

fn long_names(option: &Arg) -> impl Iterator<Item = &str> {
    option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default())
}

fn find<'a>(syntax: &'a Command, name: &str) -> Option<&'a Arg> {
    syntax.get_arguments().find(|option| {
        let mut letters =
            option.get_short().into_iter().chain(option.get_all_short_aliases().unwrap_or_default());
        long_names(option).any(|long| long == name) || letters.any(|letter| name.chars().eq([letter]))
    })
}
