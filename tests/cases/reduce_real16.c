/* ranks: 2
 * MPI_REAL16 and MPI_COMPLEX32 give the compiler's results to the last bit, also in accumulates. */
#include "check.h"
#include <stdint.h>

typedef _Float128 quad;
enum { COUNT = 100000 };
static quad operands[2][COUNT], got[COUNT];

static uint64_t next(void)
{
    static uint64_t state = 88172645463325252;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

/* Exponents gather where numbers are subnormal, overflow or cancel, and runs of equal bits make ties. */
static quad random_quad(void)
{
    static const int centres[] = {0, 8191, 16383, 16383, 24575, 32767};
    unsigned __int128 ones = -1, bits = (unsigned __int128)next() << 64 | next();
    int spread = next() % 2 ? 3 : 130, exponent = centres[next() % 6] + (int)(next() % (2 * spread)) - spread;
    switch (next() % 5) {
    case 0: bits &= ones << next() % 128; break;
    case 1: bits |= ones >> next() % 128; break;
    case 2: bits = next() % 4; break;
    }
    exponent = exponent < 0 ? 0 : exponent > 32767 ? 32767 : exponent;
    bits = (bits & ones >> 16) | (unsigned __int128)(exponent | (next() & 1 << 15)) << 112;
    quad value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int same(quad a, quad b)
{
    return (a != a && b != b) || memcmp(&a, &b, sizeof a) == 0;
}

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD;
    int rank = start(2);
    quad *a = operands[0], *b = operands[1];
    for (int i = 0; i < COUNT; i++)
        a[i] = random_quad(), b[i] = random_quad();

    OK(MPI_Allreduce(operands[rank], got, COUNT, MPI_REAL16, MPI_SUM, world));
    for (int i = 0; i < COUNT; i++)
        CHECK(same(got[i], a[i] + b[i]));
    OK(MPI_Allreduce(operands[rank], got, COUNT, MPI_REAL16, MPI_PROD, world));
    for (int i = 0; i < COUNT; i++)
        CHECK(same(got[i], a[i] * b[i]));
    OK(MPI_Allreduce(operands[rank], got, COUNT, MPI_REAL16, MPI_MAX, world));
    for (int i = 0; i < COUNT; i++)
        CHECK(a[i] != a[i] || b[i] != b[i] || got[i] == (a[i] > b[i] ? a[i] : b[i]));
    OK(MPI_Allreduce(operands[rank], got, COUNT / 2, MPI_COMPLEX32, MPI_PROD, world));
    for (int i = 0; i < COUNT; i += 2)
        CHECK(same(got[i], a[i] * b[i] - a[i + 1] * b[i + 1]) && same(got[i + 1], a[i] * b[i + 1] + a[i + 1] * b[i]));

    MPI_Win win;
    quad *cell, tiny = (quad)1 / (1LL << 50) / (1LL << 50);
    OK(MPI_Win_allocate(2 * sizeof *cell, sizeof *cell, MPI_INFO_NULL, world, &cell, &win));
    cell[0] = cell[1] = 1;
    OK(MPI_Win_fence(0, win));
    OK(MPI_Accumulate((quad[]){tiny, -tiny}, 1, MPI_COMPLEX32, 0, 0, 1, MPI_COMPLEX32, MPI_SUM, win));
    OK(MPI_Accumulate(&tiny, 1, MPI_REAL16, 1, 1, 1, MPI_REAL16, MPI_MIN, win));
    OK(MPI_Win_fence(0, win));
    CHECK(rank == 0 ? cell[0] == 1 + 2 * tiny && cell[1] == 1 - 2 * tiny : cell[0] == 1 && cell[1] == tiny);
    OK(MPI_Win_free(&win));
    return finish(0);
}
