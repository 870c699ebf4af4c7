"""Cargo alone installs the program from a git repository, and builds a crate that depends on the same URL."""

import os
import re
import shutil
import unittest
from pathlib import Path

from harness import CHECKOUT, TARGET, Job, lines, main, quote, scratch, shell

BUILD_LIMIT_S = 1800


class Crates(unittest.TestCase):
    def test_the_program_of_the_readme_runs(self) -> None:
        os.chdir(scratch())
        # A repository of the files as they are now.
        repository = TARGET / "repository"
        shutil.rmtree(repository, ignore_errors=True)
        shell(f"""git init -q {quote(repository)}; export GIT_DIR={quote(repository)}/.git
            export GIT_{{AUTHOR,COMMITTER}}_{{NAME=test,EMAIL=test@localhost,DATE=2026-01-01T00:00Z}}
            cd {quote(CHECKOUT)}; export GIT_WORK_TREE=.; git add .; git commit -q --no-gpg-sign -m snapshot""")
        url = repository.as_uri()

        Path("sum/src").mkdir(parents=True)
        program = re.findall(r"```rust\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[0]
        Path("sum/src/main.rs").write_text(program)
        Path("sum/Cargo.toml").write_text(f"""package = {{ name = "sum", edition = "2024" }}
            dependencies.outrigger.git = "{url}"
            profile.dev.debug = "line-tables-only"\n""")
        shutil.copy(CHECKOUT / "Cargo.lock", "sum")
        # Dependencies are kept between runs. Cargo would take an older snapshot's crates for this one's.
        kept = TARGET / "crates"
        for fingerprint in kept.glob("debug/.fingerprint/outrigger*"):
            shutil.rmtree(fingerprint)
        Job(f"""export CARGO_BUILD_BUILD_DIR={quote(kept)} CARGO_TARGET_DIR=$PWD/built
            cargo install --debug --locked --root . --git {quote(url)} outrigger-daemon
            cd sum; cargo build""").finish(limit_s=BUILD_LIMIT_S)

        shutil.copy("built/debug/sum", "program")
        user = "setpriv --reuid 65534 --regid 65534 --clear-groups" if os.geteuid() == 0 else ""
        user += " env -i PATH=$PWD/bin"
        expected = [f"rank {rank} of 3: the ranks add up to 3" for rank in range(3)]
        self.assertEqual(lines(f"{user} outrigger run -n 3 --nodes 2 ./program"), expected)
        self.assertEqual(lines(f"{user} ./program"), ["rank 0 of 1: the ranks add up to 0"])


if __name__ == "__main__":
    main()
