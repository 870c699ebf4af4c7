/* ranks: 2  times: 8
 * More than 2 GiB in one message, collective, access or pack, as large counts of bytes and as `int`
 * counts of wider items. All of a buffer's pages but the last few show the same memory. */
#define _GNU_SOURCE
#include "check.h"
#include <sys/mman.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define GIB (1LL << 30)

enum { TILE = 1 << 20, TAIL = 8200 };
static const MPI_Count BYTES = 2 * GIB + TAIL;

static unsigned char *mapped(void)
{
    int tile = memfd_create("tile", 0);
    unsigned char *base = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(base != MAP_FAILED && ftruncate(tile, TILE) == 0);
    for (MPI_Count at = 0; at < 2 * GIB; at += TILE)
        CHECK(mmap(base + at, TILE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, tile, 0) != MAP_FAILED);
    return base;
}

static unsigned char byte_at(int offset, int owner)
{
    return offset % 251 + owner;
}

/* Checks the last tile and the tail, and wipes them. */
static void expect(unsigned char *buffer, int owner)
{
    buffer += 2 * GIB - TILE;
    for (int i = 0; i < TILE + TAIL; i++)
        CHECK(buffer[i] == byte_at(i, owner));
    memset(buffer, 0, TILE + TAIL);
}

int main(void)
{
    int rank = start(2), peer = 1 - rank, narrow;
    unsigned char *out = mapped(), *in = mapped();
    MPI_Count wide, position = 0;
    MPI_Status status;
    MPI_Request request;
    for (int i = 0; i < TILE + TAIL; i++)
        out[2 * GIB - TILE + i] = byte_at(i, rank);

    OK(rank ? MPI_Recv_c(in, BYTES, MPI_BYTE, 0, 0, WORLD, &status) : MPI_Send(out, BYTES / 8, MPI_DOUBLE, 1, 0, WORLD));
    if (rank) {
        OK(MPI_Get_count_c(&status, MPI_BYTE, &wide));
        OK(MPI_Get_count(&status, MPI_BYTE, &narrow));
        CHECK(wide == BYTES && narrow == MPI_UNDEFINED);
        expect(in, 0);
    }

    MPI_Datatype whole;
    OK(MPI_Type_contiguous_c(BYTES, MPI_BYTE, &whole));
    OK(MPI_Type_commit(&whole));
    OK(MPI_Type_size(whole, &narrow));
    OK(MPI_Type_size_c(whole, &wide));
    CHECK(wide == BYTES && narrow == MPI_UNDEFINED);
    OK(MPI_Ibcast(rank ? out : in, 1, whole, 1, WORLD, &request));
    OK(MPI_Wait(&request, IGNORE));
    if (!rank)
        expect(in, 1);

    /* A displacement beyond 2 GiB. */
    OK(MPI_Allgatherv_c(out + 2 * GIB - rank * TILE, rank ? TILE : TAIL, MPI_BYTE, in, (MPI_Count[]){TAIL, TILE},
                        (MPI_Aint[]){2 * GIB, 0}, MPI_BYTE, WORLD));
    CHECK(in[2 * GIB + TAIL - 1] == byte_at(TILE + TAIL - 1, 0) && in[TILE - 1] == byte_at(TILE - 1, 1));

    /* Or with zeros changes nothing. */
    unsigned char *zeros = mapped();
    OK(MPI_Reduce_c(rank ? out : zeros, in, BYTES, MPI_BYTE, MPI_BOR, 0, WORLD));
    if (!rank)
        expect(in, 1);

    MPI_Win win;
    OK(MPI_Win_create_c(rank ? out : in, BYTES, 1, MPI_INFO_NULL, WORLD, &win));
    OK(MPI_Win_fence(0, win));
    OK(rank ? MPI_Put_c(out, BYTES, MPI_BYTE, peer, 0, 1, whole, win) : MPI_SUCCESS);
    OK(MPI_Win_fence(0, win));
    if (!rank)
        expect(in, 1);
    OK(rank ? MPI_SUCCESS : MPI_Get_c(zeros, BYTES, MPI_BYTE, peer, 0, BYTES, MPI_BYTE, win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Win_free(&win));

    if (rank) {
        OK(MPI_Pack_size(BYTES / 8, MPI_DOUBLE, WORLD, &narrow));
        CHECK(narrow == MPI_UNDEFINED);
        OK(MPI_Pack_c(out, BYTES, MPI_BYTE, zeros, BYTES, &position, WORLD));
        CHECK(position == BYTES);
    }
    expect(zeros, 1);
    return finish(0);
}
