/* ranks: 2
 * Reductions and accumulates of long double give what C's own arithmetic gives, to the last bit and in each direction of
 * rounding, whether the type has 80 bits or 128. In external32 it is a big-endian IEEE quad. */
#include "windows.h"
#include <complex.h>
#include <fenv.h>
#include <float.h>
#include <math.h>

enum { COUNT = 400 };

/* As fesetround, which would need libm. */
static void set_rounding(int direction)
{
#if defined(__x86_64__)
    unsigned short control = 0x037f | direction;
    __asm__ volatile("fldcw %0" : : "m"(control) : "memory");
#else
    __asm__ volatile("msr fpcr, %0" : : "r"((long)direction) : "memory");
#endif
}

static int same(long double a, long double b)
{
    return a == b && !signbit(a) == !signbit(b);
}

/* The terms of both ranks. The first few overflow, underflow or cancel; the others fill the significand. */
static long double terms[2][COUNT] = {
    {LDBL_MAX, -LDBL_MAX, LDBL_MIN, -LDBL_MIN, 1, 1, -1},
    {LDBL_MAX, -LDBL_MAX, LDBL_MIN, 0.3L, -1, LDBL_MIN, LDBL_MIN},
};

static void reduce(int rank)
{
    static long double sums[COUNT], products[COUNT], largest[COUNT];
    OK(MPI_Allreduce(terms[rank], sums, COUNT, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
    OK(MPI_Allreduce(terms[rank], products, COUNT, MPI_LONG_DOUBLE, MPI_PROD, MPI_COMM_WORLD));
    OK(MPI_Allreduce(terms[rank], largest, COUNT, MPI_LONG_DOUBLE, MPI_MAX, MPI_COMM_WORLD));
    for (int i = 0; i < COUNT; i++) {
        long double a = terms[0][i], b = terms[1][i];
        CHECK(same(sums[i], a + b) && same(products[i], a * b) && same(largest[i], a > b ? a : b));
    }

    long double *x = &terms[0][COUNT - 2], *y = &terms[1][COUNT - 2];
    long double complex product;
    OK(MPI_Allreduce(rank ? y : x, &product, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, MPI_COMM_WORLD));
    CHECK(same(__real__ product, x[0] * y[0] - x[1] * y[1]) && same(__imag__ product, x[0] * y[1] + x[1] * y[0]));
}

static void accumulate(int rank, struct window *w)
{
    if (rank == 0)
        memcpy(w->base, terms[0], sizeof terms[0]);
    OK(MPI_Win_fence(0, w->win));
    if (rank == 1)
        OK(MPI_Accumulate(terms[1], COUNT, MPI_LONG_DOUBLE, 0, w->start[0], COUNT, MPI_LONG_DOUBLE, MPI_SUM, w->win));
    OK(MPI_Win_fence(0, w->win));
    for (int i = 0; rank == 0 && i < COUNT; i++)
        CHECK(same(((long double *)w->base)[i], terms[0][i] + terms[1][i]));
}

int main(void)
{
    int rank = start(2);
    for (int i = 7; i < COUNT; i++)
        terms[0][i] = (i % 2 ? 1 : -1) / (long double)i, terms[1][i] = (i % 3 ? 7 : -7) * i / 311.0L;

    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, sizeof terms[0], MPI_COMM_WORLD);
        for (int i = 0; i < 4; i++) {
            set_rounding((int[]){FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO, FE_TONEAREST}[i]);
            reduce(rank);
            accumulate(rank, &w);
        }
        close_window(&w);
    }

    struct { long double value; int index; } mine = {1 + rank * LDBL_EPSILON, rank}, best;
    OK(MPI_Allreduce(&mine, &best, 1, MPI_LONG_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD));
    CHECK(best.value == 1 + LDBL_EPSILON && best.index == 1);

    unsigned char packed[16], expected[16] = {0xbf, 0xff, [9] = 0x10};
    long double number = -1 - 0x1p-60L, unpacked = 0;
    OK(MPI_Pack_external("external32", &number, 1, MPI_LONG_DOUBLE, packed, 16, &(MPI_Aint){0}));
    OK(MPI_Unpack_external("external32", packed, 16, &(MPI_Aint){0}, &unpacked, 1, MPI_LONG_DOUBLE));
    CHECK(memcmp(packed, expected, 16) == 0 && unpacked == number);
    return finish(0);
}
