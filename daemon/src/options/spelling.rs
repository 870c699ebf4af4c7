//! Turns the spellings of other launchers into what clap reads, and finds where each program's words begin.

use std::ffi::OsString;

use clap::{Arg, Command};

/// The options whose `NAME=VALUE` may also be given as two words.
const SETTINGS: [&str; 2] = ["env", "genv"];

/// Splits a command line at each `:`. In each part, a long option that has one dash gets a second, or clap
/// would read `-np` as `-n p`. The programs' arguments are left alone.
pub fn respell(words: &[OsString], syntax: &Command) -> Vec<Vec<OsString>> {
    words.split(|word| word == ":").map(|part| respell_part(part, syntax)).collect()
}

fn respell_part(words: &[OsString], syntax: &Command) -> Vec<OsString> {
    let mut spelled = Vec::new();
    let mut words = words.iter().cloned().peekable();
    while let Some(word) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-") && word != "--") {
        let flag = word.to_string_lossy();
        let (name, has_value) = flag.split_once('=').map_or((&*flag, false), |(name, _)| (name, true));
        let option = find(syntax, name.trim_start_matches('-'));
        let lacks_dash = option.is_some() && name.len() > 2 && !name.starts_with("--");
        spelled.push([if lacks_dash { "-".as_ref() } else { "".as_ref() }, &*word].into_iter().collect());
        let Some(option) = option.filter(|option| option.get_action().takes_values() && !has_value) else {
            continue;
        };
        spelled.extend(words.by_ref().take(option.get_num_args().map_or(1, |range| range.min_values())));
        if SETTINGS.contains(&option.get_id().as_str())
            && let Some(name) = spelled.last_mut().filter(|name| !name.as_encoded_bytes().contains(&b'='))
            && let Some(value) = words.next()
        {
            name.extend(["=".into(), value]);
        }
    }
    spelled.extend(words);
    spelled
}

fn find<'a>(syntax: &'a Command, name: &str) -> Option<&'a Arg> {
    syntax.get_arguments().find(|option| {
        option
            .get_long()
            .into_iter()
            .chain(option.get_all_aliases().unwrap_or_default())
            .any(|long| long == name)
            || option.get_short().is_some_and(|short| name.chars().eq([short]))
    })
}
