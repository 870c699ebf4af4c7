/* ranks: 2
 * A long message between any dense buffers moves with no copy. Any other still arrives. */
#include "device.h"

static void kinds_of_memory(int rank)
{
    enum { BYTES = 200 * KIB };
    static char data[BYTES];
    char stack[BYTES], *pooled, *heap = malloc(9 * MIB + 8), *constant = filled(mapped(NULL, BYTES), BYTES, 6);
    OK(MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &pooled));
    pass(rank, data, BYTES, 1);
    pass(rank, stack, BYTES, 2);
    pass(rank, pooled, BYTES, 3);
    heap[0] = heap[9 * MIB + 7] = 77;
    pass(rank, heap + 1 + 5 * rank, 9 * MIB + 1, 4);
    CHECK(heap[0] == 77 && heap[9 * MIB + 7] == 77);
    CHECK(mprotect(constant, BYTES, PROT_READ) == 0);
    OK(rank == 0 ? MPI_Ssend(constant, BYTES, MPI_BYTE, 1, 0, WORLD) : MPI_Recv(data, BYTES, MPI_BYTE, 0, 0, WORLD, IGNORE));
    CHECK(rank == 0 || holds(data, BYTES, 6));
    CHECK_UNCOPIED(BYTES);
    OK(MPI_Free_mem(pooled));
    free(heap);
}

/* More is sent unasked than is offered ahead, and it is received from the last to the first. */
static void many(int rank)
{
    enum { COUNT = 120, BYTES = 72 * KIB };
    char *data = malloc(COUNT * BYTES), *room = malloc(COUNT * BYTES);
    MPI_Request requests[2 * COUNT];
    for (int i = 0; i < COUNT; i++)
        OK(MPI_Isend(filled(data + i * BYTES, BYTES, i + rank), BYTES, MPI_BYTE, !rank, i, WORLD, &requests[i]));
    for (int i = COUNT - 1; i >= 0; i--)
        OK(MPI_Irecv(room + i * BYTES, BYTES, MPI_BYTE, !rank, i, WORLD, &requests[COUNT + i]));
    OK(MPI_Waitall(2 * COUNT, requests, MPI_STATUSES_IGNORE));
    for (int i = 0; i < COUNT; i++)
        CHECK(holds(room + i * BYTES, BYTES, i + !rank));
    CHECK(take_count(RDMA) == 2 * COUNT * BYTES);
}

static void misfits(int rank)
{
    char *bytes = filled(malloc(MIB), MIB, rank);
    MPI_Datatype halves;
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    OK(MPI_Type_vector(2, MIB / 4, MIB / 2, MPI_BYTE, &halves));
    OK(MPI_Type_commit(&halves));
    if (rank == 0) {
        OK(MPI_Send(bytes, MIB, MPI_BYTE, 1, 0, WORLD));
        OK(MPI_Send(bytes, MIB / 2, MPI_BYTE, 1, 0, WORLD));
    } else {
        CHECK_CLASS(MPI_Recv(bytes, MIB / 8, MPI_BYTE, 0, 0, WORLD, IGNORE), MPI_ERR_TRUNCATE);
        CHECK(holds(bytes, MIB / 8, 0) && bytes[MIB / 8] == byte_at(MIB / 8, 1));
        OK(MPI_Recv(bytes, 1, halves, 0, 0, WORLD, IGNORE));
        CHECK(holds(bytes, MIB / 4, 0) && bytes[MIB / 2] == byte_at(MIB / 4, 0));
    }
    OK(MPI_Isend(bytes, MIB, MPI_BYTE, !rank, 1, WORLD, &request));
    OK(MPI_Cancel(&request));
    OK(MPI_Wait(&request, &status));
    OK(MPI_Test_cancelled(&status, &is_cancelled));
    CHECK(is_cancelled);
}

int main(void)
{
    int rank = start(2);
    open_device_lane(!rank);
    kinds_of_memory(rank);
    many(rank);
    misfits(rank);
    open_device_lane(!rank);
    return finish(0);
}
