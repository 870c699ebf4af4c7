"""An mpi4py program loses rank 1, replaces it, and goes back to its checkpoint. docs/repair.md shows these calls."""

import ctypes
import os
import signal
from array import array

from mpi4py import MPI

library = ctypes.CDLL(MPI.__file__)


def call(name, *arguments):
    """Handles are passed as words, and an array as its address."""
    def word(value):
        if isinstance(value, array):
            return ctypes.c_void_p(value.buffer_info()[0])
        return ctypes.c_void_p(value.handle) if hasattr(value, "handle") else value

    if code := getattr(library, f"MPIX_{name}")(*map(word, arguments)):
        raise MPI.Exception(code)


def made_by(name, *arguments):
    comm = MPI.Intracomm()
    call(name, *arguments, ctypes.c_void_p(MPI._addressof(comm)))
    if comm:
        comm.Set_errhandler(MPI.ERRORS_RETURN)
    return comm


comm = made_by("Comm_get_repaired")
is_replacement = bool(comm)
state = array("q", [0, 0])
if not is_replacement:
    comm = MPI.COMM_WORLD.Dup()
    state = array("q", [5, comm.rank])
    call("Checkpoint_save", b"state", state, len(state), MPI.INT64_T, comm)
    comm.Agree(1)
    if comm.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    state[0] = -1
    comm = made_by("Comm_repair", comm)
status = MPI.Status()
call("Checkpoint_load", b"state", comm.rank, state, len(state), MPI.INT64_T, ctypes.c_void_p(MPI._addressof(status)))
assert status.Get_count(MPI.INT64_T) == 2
if comm.allgather(list(state)) == [[5, rank] for rank in range(4)] and is_replacement:
    print("passed")
