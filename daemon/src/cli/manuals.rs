//! Man pages and shell completions, made from the command line's own description.

use std::path::Path;
use std::{fs, io};

use clap::CommandFactory;
use clap_complete::Shell;

use super::command::Command;
use crate::error::Context;
use crate::options::RunOptions;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

/// `share` is a folder such as `/usr/local/share`.
pub fn write(share: &Path) -> io::Result<()> {
    write_all(share).context(format_args!("can't write the manuals to '{}'", share.display()))
}

fn write_all(share: &Path) -> io::Result<()> {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let launchers = ["mpiexec", "mpirun"].map(|name| RunOptions::command().name(name));
    for mut command in launchers.into_iter().chain([Command::command()]) {
        clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
        let name = command.get_name().to_owned();
        for (shell, place) in COMPLETIONS {
            clap_complete::generate_to(shell, &mut command, &name, folder(place)?)?;
        }
    }
    Ok(())
}
