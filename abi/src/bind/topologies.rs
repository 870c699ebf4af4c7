//! Process topologies.

use std::ffi::c_int;

use outrigger::{Result, ensure, topology};

pub fn dims_create(size: usize, dims: &mut [c_int]) -> Result<()> {
    ensure!(dims.iter().all(|&dim| dim >= 0), Dims, "a grid of {dims:?} has a negative dimension");
    let mut chosen: Vec<_> = dims.iter().map(|&dim| dim as usize).collect();
    topology::dims_create(size, &mut chosen)?;
    dims.iter_mut().zip(chosen).for_each(|(dim, chosen)| *dim = chosen as c_int);
    Ok(())
}
