/* What the cases on lanes on RDMA devices share. They need a node for each rank. */
#include "../lanes.h"
#include <sys/mman.h>

enum counter { COPIED, RDMA, REGISTRATIONS };

/* How much a counter has grown since it was last taken. */
static inline long take_count(enum counter which)
{
    static const char *const names[] = {"lane_copied_bytes", "lane_rdma_bytes", "registrations"};
    static MPI_T_pvar_session session;
    static MPI_T_pvar_handle handles[3];
    static int is_ready;
    unsigned long value;
    for (int provided, index, count; is_ready < 3; is_ready++) {
        CHECK(is_ready || (MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) || MPI_T_pvar_session_create(&session)) == 0);
        CHECK(MPI_T_pvar_get_index(names[is_ready], MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS);
        CHECK(MPI_T_pvar_handle_alloc(session, index, NULL, &handles[is_ready], &count) == MPI_SUCCESS);
        CHECK(MPI_T_pvar_start(session, handles[is_ready]) == MPI_SUCCESS);
    }
    CHECK(MPI_T_pvar_readreset(session, handles[which], &value) == MPI_SUCCESS);
    return (long)value;
}

/* Trades messages with `peer` until they go by RDMA both ways. The counters are then 0. */
static inline void open_device_lane(int peer)
{
    enum { BYTES = 72 * KIB };
    static char data[BYTES], room[BYTES];
    for (int ours = 0, theirs = 0; !(ours && theirs);) {
        take_count(RDMA);
        OK(MPI_Sendrecv(data, BYTES, MPI_BYTE, peer, 99, room, BYTES, MPI_BYTE, peer, 99, WORLD, IGNORE));
        ours = take_count(RDMA) == 2 * BYTES;
        OK(MPI_Sendrecv(&ours, 1, MPI_INT, peer, 99, &theirs, 1, MPI_INT, peer, 99, WORLD, IGNORE));
    }
    take_count(COPIED), take_count(RDMA), take_count(REGISTRATIONS);
}

/* So many bytes have moved with no copy, and only words about them as records. */
#define CHECK_UNCOPIED(bytes) CHECK(take_count(RDMA) == (bytes) && take_count(COPIED) < 2 * KIB + (bytes) / 256)

static inline char *mapped(void *address, size_t bytes)
{
    char *memory = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* From rank 0 to rank 1, by RDMA. */
static inline void pass(int rank, char *memory, long bytes, int seed)
{
    OK(rank == 0 ? MPI_Send(filled(memory, bytes, seed), bytes, MPI_BYTE, 1, 0, WORLD)
                 : MPI_Recv(memory, bytes, MPI_BYTE, 0, 0, WORLD, IGNORE));
    CHECK(holds(memory, bytes, seed));
    CHECK_UNCOPIED(bytes);
}
