"""What the suites share: shell commands with a time limit, and a count of the results."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
TARGET = Path(os.environ["TARGET"])
SURVIVE = CHECKOUT / "examples/c/survive.c"
SURVIVED = "3 survivors make it 500000500000\n"
MIXED = "3 ranks, as C and Fortran agree\n"
LIMIT_S = 120

# Text that a shell, a format or a decoder on the way would change.
AWKWARD = "a  b'c\"d$HOME`e`\\f;g*\n\th%s,=\u00e9\udcff"


def quote(word: object) -> str:
    return shlex.quote(str(word))


def package(pattern: str) -> Path:
    [path] = (TARGET / "dist").glob(pattern)
    return path


def scratch() -> Path:
    """A folder that every user can read, until the suite ends."""
    folder = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    return folder


def unpack(prefix: Path) -> None:
    """Puts the tarball's contents there, and first on the PATH."""
    prefix.mkdir(parents=True)
    shell(f"tar -xf {quote(package('*.tar.gz'))} -C {quote(prefix)} --strip-components 1")
    os.environ["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"


class Job:
    """A shell command that runs in the background."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.files = [tempfile.NamedTemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(["bash", "-ec", command], stdin=subprocess.DEVNULL, stdout=self.files[0],
                                        stderr=self.files[1], start_new_session=True)

    def outputs(self) -> list[str]:
        return [os.fsdecode(Path(file.name).read_bytes()) for file in self.files]

    def await_output(self, text: str) -> None:
        until(lambda: text in self.outputs()[0] or self.process.poll() is not None, f"{text!r} is printed")
        assert text in self.outputs()[0], self.outputs()

    def finish(self, status: int | None = 0, says: str = "", limit_s: int = LIMIT_S) -> str:
        """Returns the standard output. A status of None is any failure; standard error must hold `says`."""
        try:
            self.process.wait(limit_s)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            raise AssertionError(f"{self.command!r} has not ended: {self.outputs()}") from None
        stdout, stderr = self.outputs()
        for file in self.files:
            file.close()
        actual = self.process.returncode
        is_expected = actual != 0 if status is None else actual == status
        assert is_expected and says in stderr, f"{self.command!r} exited with {actual}: {stdout!r}\n{stderr}"
        return stdout


def shell(command: str, status: int | None = 0, says: str = "") -> str:
    return Job(command).finish(status, says)


def lines(command: str) -> list[str]:
    return sorted(shell(command).splitlines())


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + LIMIT_S
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.02)


def processes(*names: str) -> dict[int, list[str]]:
    """The command lines of the live processes that have one of these names."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            words = os.fsdecode((folder / "cmdline").read_bytes()).split("\0")[:-1]
        except OSError:
            continue
        if words and Path(words[0]).name in names:
            found[int(folder.name)] = words
    return found


def main() -> None:
    result = unittest.main(exit=False, verbosity=2).result
    failed = len(result.failures) + len(result.errors)
    print(f"{max(result.testsRun - failed, 0)} passed, {failed} failed")
    sys.exit(0 if result.wasSuccessful() else 1)
