//! Where results and messages go.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use outrigger_bench::results::Run;
use outrigger_bench::{report, text};

#[derive(Args)]
#[command(next_help_heading = "Output; a FILE of - takes the table's place on standard output")]
pub struct Outputs {
    /// Save everything, for `show` and `compare`
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a line for each row
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write an HdrHistogram log
    #[arg(long, value_name = "FILE")]
    hlog: Option<PathBuf>,
    /// Write a report with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

type Render = fn(&Run) -> String;

impl Outputs {
    fn chosen(&self) -> Vec<(&Path, Render)> {
        let all: [(_, Render); 4] = [
            (&self.json, Run::to_json),
            (&self.csv, text::csv),
            (&self.hlog, text::histogram_log),
            (&self.html, report::html),
        ];
        all.into_iter().filter_map(|(path, render)| Some((path.as_deref()?, render))).collect()
    }

    /// Finds out before a long run that its results could not be kept. It changes no file.
    pub fn check(&self) -> Result<(), String> {
        let chosen = self.chosen();
        for (place, &(path, _)) in chosen.iter().enumerate() {
            if chosen[..place].iter().any(|&(other, _)| other == path) {
                return Err(format!("two outputs would go to {}", path.display()));
            }
            let tried = match fs::metadata(path) {
                _ if path == "-" => Ok(()),
                Ok(found) if found.is_file() || found.is_dir() => {
                    File::options().append(true).open(path).map(drop)
                }
                Err(_) if !path.is_symlink() => File::create_new(path).and_then(|_| fs::remove_file(path)),
                _ => Ok(()),
            };
            tried.map_err(|cause| unwritable(path, cause))?;
        }
        Ok(())
    }

    /// Writes all that it can, and reports the first failure.
    pub fn write(&self, run: &Run) -> Result<(), String> {
        let mut chosen = self.chosen();
        if chosen.iter().all(|&(path, _)| path != "-") {
            chosen.push((Path::new("-"), text::table));
        }
        let mut outcome = Ok(());
        for (path, render) in chosen {
            let text = render(run);
            outcome = outcome.and(if path == "-" {
                print(&text)
            } else {
                fs::write(path, text).map_err(|cause| unwritable(path, cause))
            });
        }
        outcome
    }
}

fn unwritable(path: &Path, cause: io::Error) -> String {
    format!("can't write {}: {cause}", path.display())
}

/// A reader that has seen enough is no error.
pub fn print(text: &str) -> Result<(), String> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(format!("can't write to standard output: {cause}"))
        }
        _ => Ok(()),
    }
}

pub fn say(what: impl Display) {
    let _ = io::stderr().write_all(format!("outrigger-bench: {what}\n").as_bytes());
}
