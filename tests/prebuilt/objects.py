"""Moves Python objects and arrays among 3 ranks by messages, collectives, a window and a file.

An argument names the library that it must run on, if that is not Outrigger.
"""

import sys

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
assert world.size == 3 and MPI.Get_library_version().startswith([*sys.argv, "Outrigger"][1])
rank, after, before = world.rank, (world.rank + 1) % 3, (world.rank - 1) % 3

assert world.sendrecv({"from": rank}, after, source=before) == {"from": before}
assert world.Split(rank % 2).allgather(rank) == [[0, 2], [1]][rank % 2]

values = numpy.arange(100_000.0) + rank
total = numpy.empty_like(values)
world.Iallreduce(values, total).Wait()
assert numpy.array_equal(total, 3 * numpy.arange(100_000.0) + 3)

fetched = numpy.empty_like(values)
window = MPI.Win.Create(values, comm=world)
window.Fence()
window.Get(fetched, after)
window.Fence()
window.Free()
assert numpy.array_equal(fetched, values - rank + after)

file = MPI.File.Open(world, "values", MPI.MODE_CREATE | MPI.MODE_WRONLY)
file.Write_at_all(rank * values.nbytes, values)
file.Close()
world.Barrier()
assert numpy.array_equal(numpy.fromfile("values").reshape(3, -1).sum(axis=0), total)

if world.reduce(1) == 3:
    print("passed")
