//! Damaged input for all that a daemon decodes. `docs/testing.md` tells how to run more seeds.

mod frames;
mod rings;
mod tools;
mod windows;
