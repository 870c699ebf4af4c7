//! The options that say where the job's input and output go, and what `mpiexec` tells of the job.

use std::str::FromStr;

use clap::{Args, ValueEnum};

use super::text_file::quoted;

#[derive(Debug, Args)]
#[command(next_help_heading = "Input and output")]
pub struct OutputOptions {
    /// The rank that gets standard input, or none
    #[arg(long, short = 's', value_name = "RANK", default_value = "0", value_parser = reader)]
    pub stdin: std::option::Option<u32>,

    /// Begin each line of output with [1,RANK]<stdout>: or [1,RANK]<stderr>:
    #[arg(long)]
    tag_output: bool,

    /// Begin each line of output with [RANK]
    #[arg(short = 'l', long, conflicts_with = "tag_output")]
    prepend_rank: bool,

    /// Begin each line of output with this; %r is the rank, %h its host, %p its node and %t the time in seconds
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["tag_output", "prepend_rank"])]
    prepend_pattern: Option<Pattern>,

    /// Begin each line of output with the date and time
    #[arg(long)]
    timestamp_output: bool,

    /// Send the ranks' standard error to their standard output
    #[arg(long)]
    pub merge_stderr_to_stdout: bool,

    /// Also write each rank's output to DIR/1/rank.RANK/stdout and stderr; add :nocopy for there alone
    #[arg(long, alias = "output-directory", value_name = "DIR", value_parser = |text: &str| Files::parse(text, true))]
    output_filename: Option<Files>,

    /// Write standard output to these files instead; see --prepend-pattern
    #[arg(long, value_name = "PATTERN")]
    outfile_pattern: Option<Pattern>,

    /// Write standard error to these files instead
    #[arg(long, value_name = "PATTERN")]
    errfile_pattern: Option<Pattern>,

    /// Any of tag, tag-detailed, rank, timestamp, merge, dir=DIR and file=NAME, between commas
    #[arg(long, value_name = "FORMS", value_delimiter = ',')]
    output: Vec<Form>,

    /// Print any of allocation, map and bind, between commas
    #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true, hide_possible_values = true)]
    display: Vec<Topic>,

    /// Print the hosts that the job may use, with their slots
    #[arg(long)]
    pub display_allocation: bool,

    /// Print each host's ranks, with their programs and CPUs
    #[arg(long, alias = "display-devel-map")]
    pub display_map: bool,

    /// Print each host's ranks on one line
    #[arg(long)]
    pub print_rank_map: bool,

    /// Print the CPUs of each rank and daemon to standard error
    #[arg(long)]
    pub report_bindings: bool,

    /// Print every rank's exit status at the end
    #[arg(long)]
    pub print_all_exitcodes: bool,

    /// Print the commands that start the daemons, and the bindings, to standard error
    #[arg(short = 'v', long)]
    pub verbose: bool,
}

fn reader(text: &str) -> Result<Option<u32>, &'static str> {
    match text.eq_ignore_ascii_case("none") {
        true => Ok(None),
        false => text.parse().map(Some).map_err(|_| "it must be the number of one rank, or none"),
    }
}

impl OutputOptions {
    /// Puts the words of `--output` and `--display` into the options that they stand for.
    pub(super) fn settle(&mut self) {
        self.merge_stderr_to_stdout |= self.output.contains(&Form::Merge);
        self.timestamp_output |= self.output.contains(&Form::Timestamp);
        self.tag_output |= self.output.contains(&Form::Tag);
        self.display_allocation |= self.display.contains(&Topic::Allocation);
        self.display_map |= self.display.contains(&Topic::Map);
        self.report_bindings |= self.display.contains(&Topic::Bind) || self.verbose;
    }

    /// What begins each line of the ranks' output.
    pub fn prefix(&self) -> Option<Pattern> {
        use Field::{Date, Host, Rank, Stream};
        let text = Field::text;
        let own = self.prepend_pattern.clone().map(|pattern| pattern.0);
        let own = own.or(self.prepend_rank.then(|| vec![text("["), Rank, text("] ")]));
        let date = Vec::from_iter(self.timestamp_output.then_some(Date));
        let origin = match own {
            Some(own) if date.is_empty() => return Some(Pattern(own)),
            Some(own) => return Some(Pattern([date, vec![text(" ")], own].concat())),
            None if self.output.contains(&Form::DetailedTag) => {
                vec![text("[1,"), Rank, text("]["), Host, text("]")]
            }
            None if self.tag_output => vec![text("[1,"), Rank, text("]")],
            None if self.output.contains(&Form::Rank) => vec![text("["), Rank, text("]")],
            None if date.is_empty() => return None,
            None => Vec::new(),
        };
        Some(Pattern([date, origin, vec![text("<"), Stream, text(">:")]].concat()))
    }

    /// The files for standard output, and those for standard error.
    pub fn files(&self) -> [Option<FilePattern>; 2] {
        let listed = self.output.iter().rev().find_map(|form| match form {
            Form::Files(files) => Some(files),
            _ => None,
        });
        let common = self.output_filename.as_ref().or(listed);
        let of = |own: &Option<Pattern>, name: &str| {
            let own = own.clone().map(|path| FilePattern { path, is_copy: false });
            own.or(common.map(|files| files.pattern(name)))
        };
        let errors = of(&self.errfile_pattern, "err").filter(|_| !self.merge_stderr_to_stdout);
        [of(&self.outfile_pattern, "out"), errors]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Topic {
    #[value(alias = "alloc")]
    Allocation,
    #[value(alias = "map-devel")]
    Map,
    #[value(alias = "bindings")]
    Bind,
}

/// A word of `--output`.
#[derive(Clone, Debug, PartialEq)]
enum Form {
    Tag,
    DetailedTag,
    Rank,
    Timestamp,
    Merge,
    /// Asks for what is always so: text is not held back until its line ends.
    Raw,
    Files(Files),
}

impl FromStr for Form {
    type Err = String;

    fn from_str(text: &str) -> Result<Form, String> {
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        match key.to_ascii_lowercase().trim_end_matches(":raw") {
            "tag" | "tag-fullname" => Ok(Form::Tag),
            "tag-detailed" => Ok(Form::DetailedTag),
            "rank" => Ok(Form::Rank),
            "timestamp" => Ok(Form::Timestamp),
            "merge" | "merge-stderr-to-stdout" => Ok(Form::Merge),
            "raw" | "" => Ok(Form::Raw),
            "dir" | "directory" => Files::parse(value, true).map(Form::Files),
            "file" | "filename" => Files::parse(value, false).map(Form::Files),
            _ => Err("the forms are tag, tag-detailed, rank, timestamp, merge, dir=DIR and file=NAME".into()),
        }
    }
}

/// Open MPI's files for each rank.
#[derive(Clone, Debug, PartialEq)]
struct Files {
    name: String,
    is_folder: bool,
    names_job: bool,
    is_copy: bool,
}

impl Files {
    fn parse(mut text: &str, is_folder: bool) -> Result<Files, String> {
        let (mut names_job, mut is_copy) = (true, true);
        while let Some((rest, qualifier)) = text.rsplit_once([':', ',']) {
            match qualifier.to_ascii_lowercase().as_str() {
                "nojobid" => names_job = false,
                "nocopy" => is_copy = false,
                "copy" | "raw" => {}
                _ => break,
            }
            text = rest;
        }
        if text.is_empty() {
            return Err("the name is empty".into());
        }
        Ok(Files { name: text.into(), is_folder, names_job, is_copy })
    }

    /// `stream` is `out` or `err`.
    fn pattern(&self, stream: &str) -> FilePattern {
        let (name, job) = (&self.name, |text| if self.names_job { text } else { "" });
        let (before, after) = match self.is_folder {
            true => (format!("{name}/{}rank.", job("1/")), format!("/std{stream}")),
            false => (format!("{name}.{}", job("1.")), format!(".{stream}")),
        };
        let path = Pattern(vec![Field::Text(before), Field::PaddedRank, Field::Text(after)]);
        FilePattern { path, is_copy: self.is_copy }
    }
}

/// Where one stream of each rank is written.
#[derive(Clone, Debug)]
pub struct FilePattern {
    pub path: Pattern,
    /// The stream also goes to that of `mpiexec`.
    pub is_copy: bool,
}

/// Text with blanks that are filled in for each rank.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern(pub Vec<Field>);

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Text(String),
    Rank,
    /// With as many digits as the number of ranks has.
    PaddedRank,
    Node,
    Host,
    /// `stdout` or `stderr`
    Stream,
    /// Since 1970.
    Seconds,
    Date,
}

impl Field {
    fn text(text: &str) -> Field {
        Field::Text(text.into())
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        let (mut signs, mut fields) = (text.chars(), Vec::new());
        while let Some(sign) = signs.next() {
            fields.push(match (sign, if sign == '%' { signs.next() } else { None }) {
                ('%', Some('r')) => Field::Rank,
                ('%', Some('p')) => Field::Node,
                ('%', Some('h')) => Field::Host,
                ('%', Some('t')) => Field::Seconds,
                // Hydra's number of the group of ranks, which only a spawn changes.
                ('%', Some('g')) => Field::text("0"),
                ('%', Some('%') | None) | (_, None) => Field::Text(sign.into()),
                (_, Some(other)) => {
                    return Err(format!(
                        "{} is none of %r, %h, %p, %g, %t and %%",
                        quoted(&format!("%{other}"))
                    ));
                }
            });
        }
        Ok(Pattern(fields))
    }
}
