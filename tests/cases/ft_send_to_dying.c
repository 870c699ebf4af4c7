/* ranks: 2  flags: --with-ft ulfm
 * A long send fails if its receiver dies while the data is on its way. */
#include "check.h"

enum { BYTES = 256 << 20 };

int main(void)
{
    int rank = start(2), is_done = 0;
    volatile char *bytes = calloc(BYTES, 1);
    MPI_Request request;

    if (rank == 1) {
        OK(MPI_Irecv((void *)bytes, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request));
        while (!bytes[0])
            OK(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
        /* If all has come already, the send may succeed. */
        if (!is_done && !bytes[BYTES / 2])
            raise(SIGKILL);
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        OK(MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD));
        return finish(0);
    }
    bytes[0] = bytes[BYTES / 2] = 1;
    int sent = class_of(MPI_Send((void *)bytes, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD));
    int answered = class_of(MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    CHECK(sent == answered);
    return finish(sent == MPI_SUCCESS ? 0 : 1 << 1);
}
