/* ranks: 3
 * The accumulates of one origin keep their order and its rounding, and those of all are atomic, though some can be done
 * by the processor's atomics and others only by the target. */
#include "windows.h"
#include <fenv.h>

enum { ROUNDS = 300, STRIDE = 12 };

static void round_upward(int is_on)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x6000) | (is_on ? 0x4000 : 0));
#else
    __builtin_aarch64_set_fpcr(is_on ? FE_UPWARD : FE_TONEAREST);
#endif
}

int main(void)
{
    int rank = start(3);
    MPI_Datatype both; /* An element that is aligned, and one that is not. */
    OK(MPI_Type_create_hvector(2, 1, STRIDE, MPI_LONG, &both));
    OK(MPI_Type_commit(&both));
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, 256, MPI_COMM_WORLD);
        MPI_Aint counter = w.start[1], own = counter + 32 * (rank + 1), real = own + 24;
        long ones[2] = {1, 1}, seen;
        OK(MPI_Win_lock_all(0, w.win));
        for (long i = 1; i <= ROUNDS; i++) {
            long values[2] = {i, i}, negative = -i, later[2];
            OK(MPI_Accumulate(values, 2, MPI_LONG, 1, own, 1, both, MPI_REPLACE, w.win));
            OK(MPI_Fetch_and_op(&negative, &seen, MPI_LONG, 1, own, MPI_REPLACE, w.win));
            OK(MPI_Get_accumulate(NULL, 0, MPI_LONG, later, 2, MPI_LONG, 1, own, 1, both, MPI_NO_OP, w.win));
            OK(MPI_Accumulate(ones, 2, MPI_LONG, 1, counter, 1, both, MPI_SUM, w.win));
            OK(MPI_Win_flush(1, w.win));
            CHECK(seen == i && later[0] == -i && later[1] == i);
            OK(MPI_Accumulate(ones, 1, MPI_LONG, 1, counter, 1, MPI_LONG, MPI_SUM, w.win));
        }
        double terms[2] = {1, 1e-30}, sum;
        round_upward(1);
        for (int i = 0; i < 2; i++)
            OK(MPI_Accumulate(&terms[i], 1, MPI_DOUBLE, 1, real, 1, MPI_DOUBLE, MPI_SUM, w.win));
        round_upward(0);
        OK(MPI_Fetch_and_op(NULL, &sum, MPI_DOUBLE, 1, real, MPI_NO_OP, w.win));
        OK(MPI_Win_unlock_all(w.win));
        CHECK(sum > 1);
        OK(MPI_Barrier(MPI_COMM_WORLD));
        memcpy(&seen, (char *)w.base + STRIDE, sizeof seen);
        CHECK(rank != 1 || (*(long *)w.base == 6 * ROUNDS && seen == 3 * ROUNDS));
        close_window(&w);
    }
    return finish(0);
}
