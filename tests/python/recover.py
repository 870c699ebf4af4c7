"""An mpi4py program loses rank 1 in the middle of a loop of reductions, shrinks, and finishes."""

import os
import signal

from mpi4py import MPI

STEPS, FATAL_STEP, VICTIM = 10, 4, 1

world = MPI.COMM_WORLD
comm = world.Dup()
sums, faults = [], []
while len(sums) < STEPS:
    if len(sums) == FATAL_STEP and world.rank == VICTIM:
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        total = comm.allreduce(world.rank)
    except MPI.Exception as error:
        faults.append(error.Get_error_class())
        comm.Revoke()
        total = None
    try:
        is_done = comm.Agree(total is not None)
    except MPI.Exception as error:
        faults.append(error.Get_error_class())
        is_done = False
    if is_done:
        sums.append(total)
    else:
        assert comm.Get_failed().Translate_ranks(None, world.group) == [VICTIM]
        comm, broken = comm.Shrink(), comm
        broken.Free()

everyone = sum(range(world.size))
assert sums == [everyone] * FATAL_STEP + [everyone - VICTIM] * (STEPS - FATAL_STEP)
assert faults and set(faults) <= {MPI.ERR_PROC_FAILED, MPI.ERR_REVOKED}
# A rank that fails an assertion only dies, so count those that get here.
if comm.allreduce(1) == world.size - 1 and comm.rank == 0:
    print("passed")
