/* ranks: 2
 * A reduction that goes on while the program is outside the library rounds as the thread that started it would,
 * in SSE and x87 types, and in messages that are combined whole or in parts. */
#include "check.h"
#include <xmmintrin.h>

enum { LONG = 100000 };

static void set_mode(int is_special)
{
    unsigned short x87 = is_special ? 0x0b7f : 0x037f; /* Upward, or to the nearest. */
    __asm__ volatile("fldcw %0" : : "m"(x87));
    _MM_SET_ROUNDING_MODE(is_special ? _MM_ROUND_UP : _MM_ROUND_NEAREST);
    _MM_SET_FLUSH_ZERO_MODE(is_special ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF);
}

int main(void)
{
    static float tiny[LONG], flushed[LONG];
    static double terms[LONG], sums[LONG];
    int rank = start(2);
    long double term = rank ? 1 : 1e-30L, sum;
    for (int i = 0; i < LONG; i++)
        tiny[i] = rank ? 3e-38f : -2.9e-38f, terms[i] = rank ? 1 : 1e-30;
    for (int count = 1; count <= LONG; count *= LONG) {
        for (int is_special = 1; is_special >= 0; is_special--) {
            MPI_Request requests[3];
            OK(MPI_Barrier(MPI_COMM_WORLD));
            if (rank == 1)
                nap_ms(20);
            set_mode(is_special);
            OK(MPI_Iallreduce(tiny, flushed, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &requests[0]));
            OK(MPI_Ireduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD, &requests[1]));
            OK(MPI_Iallreduce(&term, &sum, 1, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &requests[2]));
            if (rank == 0)
                nap_ms(100);
            OK(MPI_Waitall(3, requests, MPI_STATUSES_IGNORE));
            set_mode(0);
            CHECK((sum > 1) == is_special);
            for (int i = 0; i < count; i++)
                CHECK((flushed[i] == 0) == is_special && (rank == 1 || (sums[i] > 1) == is_special));
        }
    }
    return finish(0);
}
