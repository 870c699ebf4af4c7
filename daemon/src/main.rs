//! The program `outrigger`, which also answers to `mpiexec` and `mpirun`.

fn main() -> std::process::ExitCode {
    outrigger_daemon::run(std::env::args_os())
}
