/* ranks: 2
 * A short synchronous send brings its data, but a flood of them leaves that with the sender. */
#include "check.h"

enum { COUNT = 20000, BYTES = 4000 };

static MPI_Request sends[COUNT];
static char data[BYTES + COUNT], got[BYTES];

static unsigned long unexpected_bytes(void)
{
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    unsigned long value;
    int provided, index, count;
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    OK(MPI_T_pvar_get_index("unexpected_bytes", MPI_T_PVAR_CLASS_LEVEL, &index));
    OK(MPI_T_pvar_session_create(&session));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    OK(MPI_T_pvar_read(session, handle, &value));
    OK(MPI_T_finalize());
    return value;
}

int main(void)
{
    int rank = start(2);
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = i % 101;
    if (rank == 0) {
        for (int i = 0; i < COUNT; i++)
            OK(MPI_Issend(data + i, BYTES, MPI_BYTE, 1, i, MPI_COMM_WORLD, &sends[i]));
        OK(MPI_Waitall(COUNT, sends, MPI_STATUSES_IGNORE));
    } else {
        OK(MPI_Probe(0, COUNT - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        CHECK(unexpected_bytes() < COUNT * BYTES / 3);
        for (int i = 0; i < COUNT; i++) {
            OK(MPI_Recv(got, BYTES, MPI_BYTE, 0, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            CHECK(memcmp(got, data + i, BYTES) == 0);
        }
    }
    return finish(0);
}
