/* A wrong argument gives its class to the right handler, and the job goes on. */
#include "../check.h"
#include <stdarg.h>

static int calls, index_seen;
static MPI_Comm comm_seen;
static const char *call_seen;

static void count(MPI_Comm *comm, int *code, ...)
{
    va_list more;
    va_start(more, code);
    call_seen = va_arg(more, const char *);
    index_seen = va_arg(more, int);
    va_end(more);
    comm_seen = *comm;
    calls++;
}

#define TELLS(comm, call, class) (calls = 0, FAILS(call, class), CHECK(calls == 1 && comm_seen == comm))

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD, self = MPI_COMM_SELF, comm, stale;
    MPI_Errhandler handler, found;
    MPI_Request request, twice[2];
    MPI_Status status;
    MPI_Win win;
    int value, *base;
    OK(MPI_Init(NULL, NULL));
    OK(MPI_Comm_get_errhandler(world, &found));
    CHECK(found == MPI_ERRORS_ARE_FATAL);
    OK(MPI_Errhandler_free(&found));
    OK(MPI_Comm_create_errhandler(count, &handler));
    OK(MPI_Comm_set_errhandler(world, handler));
    OK(MPI_Comm_set_errhandler(self, handler));
    OK(MPI_Comm_dup(world, &comm));
    OK(MPI_Comm_get_errhandler(comm, &found));
    CHECK(found == handler);
    OK(MPI_Errhandler_free(&found));

    TELLS(comm, MPI_Send(&value, 1, MPI_INT, 99, 0, comm), MPI_ERR_RANK);
    CHECK(strcmp(call_seen, "MPI_Send") == 0 && index_seen == -1);
    TELLS(comm, MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm), MPI_ERR_RANK);
    TELLS(comm, MPI_Recv(&value, 1, MPI_INT, -9, 0, comm, &status), MPI_ERR_RANK);
    TELLS(comm, MPI_Send(&value, -1, MPI_INT, 0, 0, comm), MPI_ERR_COUNT);
    TELLS(comm, MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, comm), MPI_ERR_TAG);
    TELLS(comm, MPI_Send(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER);
    TELLS(comm, MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER);
    TELLS(comm, MPI_Isend(&value, 1, MPI_INT, 0, 0, comm, NULL), MPI_ERR_ARG);
    TELLS(comm, MPI_Comm_split(comm, -5, 0, &stale), MPI_ERR_ARG);
    TELLS(comm, MPI_Cartdim_get(comm, &value), MPI_ERR_TOPOLOGY);
    TELLS(comm, MPI_Win_allocate(-1, 1, MPI_INFO_NULL, comm, &base, &win), MPI_ERR_SIZE);
    TELLS(comm, MPI_Comm_call_errhandler(comm, MPI_ERR_IO), MPI_SUCCESS);
    TELLS(world, MPI_Comm_free(&world), MPI_ERR_COMM);
    TELLS(self, MPI_Init(NULL, NULL), MPI_ERR_OTHER);

    /* A truncated receive still tells where it came from. */
    OK(MPI_Isend(INTS(1, 2), 2, MPI_INT, 0, 5, self, &request));
    TELLS(self, MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, self, &status), MPI_ERR_TRUNCATE);
    CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 5);
    twice[0] = request;
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    TELLS(self, MPI_Wait(&twice[0], MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    OK(MPI_Irecv(&value, 1, MPI_INT, 0, 6, self, &request));
    twice[0] = request;
    OK(MPI_Request_free(&request));
    TELLS(self, MPI_Wait(&twice[0], MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    OK(MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, self, &twice[0]));
    twice[1] = twice[0];
    TELLS(self, MPI_Waitall(2, twice, MPI_STATUSES_IGNORE), MPI_ERR_REQUEST);

    OK(MPI_Win_allocate(4, 4, MPI_INFO_NULL, comm, &base, &win));
    OK(MPI_Win_get_errhandler(win, &found));
    CHECK(found == MPI_ERRORS_ARE_FATAL);
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    FAILS(MPI_Win_set_errhandler(win, handler), MPI_ERR_ERRHANDLER);
    FAILS(MPI_Win_lock(0, 0, 0, win), MPI_ERR_LOCKTYPE);
    FAILS(MPI_Win_fence(1, win), MPI_ERR_ASSERT);
    FAILS(MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
    OK(MPI_Win_free(&win));

    /* The objects keep a handler whose handle has been freed. */
    OK(MPI_Errhandler_free(&handler));
    OK(MPI_Barrier(world));
    OK(MPIX_Comm_revoke(comm));
    TELLS(comm, MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm), MPIX_ERR_REVOKED);
    TELLS(comm, MPI_Recv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm, &status), MPIX_ERR_REVOKED);
    stale = comm;
    OK(MPI_Comm_free(&comm));
    TELLS(self, MPI_Barrier(stale), MPI_ERR_COMM);
    OK(MPI_Finalize());
}
