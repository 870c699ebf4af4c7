//! The lifecycle of a file, which lies in `--dir`.

use std::path::PathBuf;

use outrigger::file::{Mode, Representation};
use outrigger::{File, Info, Plain};

use super::lifecycle::{finish, repeat};
use super::{Point, Samples};
use crate::clock::Clock;
use crate::payload::expect;
use crate::sampler::{Outcome, Sampler, Stop};

pub fn open(sampler: &mut Sampler, point: &Point) -> Samples {
    let (path, file) = scratch_file(sampler)?;
    file.close()?;
    repeat(sampler, |world, _| {
        let mode = Mode::CREATE | Mode::EXCL | Mode::RDWR;
        let file = finish(File::iopen(point.form, world, &path, mode, &Info::new()))?;
        finish(file.iclose(point.form))?;
        if world.rank() == 0 {
            finish(File::idelete(point.form, &path))?;
        }
        Ok(world.barrier()?)
    })
}

pub fn resize(sampler: &mut Sampler, point: &Point) -> Samples {
    files(sampler, |file, _| {
        finish(file.ipreallocate(point.form, 8 << 10))?;
        finish(file.iset_size(point.form, 4 << 10))?;
        // Another rank may have grown the file again by now.
        expect("whether the file is long enough", file.bytes()? >= 4 << 10, true)
    })
}

pub fn view(sampler: &mut Sampler, point: &Point) -> Samples {
    files(sampler, |file, serial| {
        finish(file.iset_info(point.form, &Info::new()))?;
        let (start, word) = (Some(serial as u64 % 64 * 8), u64::datatype());
        finish(file.iset_view(point.form, start, word, word, Representation::Native, &Info::new()))
    })
}

/// A new file in `--dir`, which is deleted when it is closed.
fn scratch_file(sampler: &Sampler) -> Outcome<(PathBuf, File)> {
    let path = sampler
        .options
        .dir
        .join(format!("outrigger-bench-{}.tmp", sampler.greatest(Clock::default().now())?));
    let mode = Mode::CREATE | Mode::EXCL | Mode::RDWR | Mode::DELETE_ON_CLOSE;
    match File::open(sampler.world, &path, mode, &Info::new()) {
        Ok(file) => Ok((path, file)),
        Err(cause) => Err(Stop::Skip(format!(
            "not all ranks can open a new file in {} ({}); see --dir",
            sampler.options.dir.display(),
            cause.class().text()
        ))),
    }
}

fn files(sampler: &mut Sampler, step: impl Fn(&File, usize) -> Outcome) -> Samples {
    let (_, file) = scratch_file(sampler)?;
    let samples = repeat(sampler, |_, serial| step(&file, serial))?;
    file.close()?;
    Ok(samples)
}
