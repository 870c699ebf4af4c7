"""`write FILE` as a job writes an HDF5 file in parallel; `read FILE` checks it with an h5py that has no MPI."""

import sys

import h5py
import numpy

RANKS = 3
GRID = numpy.arange(300 * 600, dtype="f8").reshape(300, 600)


def write(path: str) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    assert world.size == RANKS and MPI.Get_library_version().startswith("Outrigger")
    rows = slice(world.rank * 100, (world.rank + 1) * 100)
    with h5py.File(path, "w", driver="mpio", comm=world) as file:
        file.create_dataset("rows", GRID.shape, GRID.dtype)[rows] = GRID[rows]
        columns = file.create_dataset("columns", GRID.shape, GRID.dtype)
        with columns.collective:
            columns[:, world.rank :: RANKS] = GRID[:, world.rank :: RANKS]
        packed = file.create_dataset("packed", GRID.shape, GRID.dtype, chunks=(64, 64), compression="gzip")
        with packed.collective:
            packed[rows] = GRID[rows]


def read(path: str) -> None:
    assert not h5py.get_config().mpi
    with h5py.File(path) as file:
        for name in ("rows", "columns", "packed"):
            assert numpy.array_equal(file[name], GRID), name


{"write": write, "read": read}[sys.argv[1]](sys.argv[2])
