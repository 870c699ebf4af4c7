/* ranks: 4  flags: --with-ft ulfm
 * Rank 1 halts half way through a long accumulate on rank 0, and the others start theirs. The first time it goes on, and
 * the second time it is killed there. No update of the others is lost, and no element is torn. */
#define _DEFAULT_SOURCE
#include "check.h"
#include <sys/mman.h>

enum { COUNT = 4096, HALF = COUNT * 8 / 2 };

static const long long STEP = 0x0101010101010101;
static long long *operand;
static volatile sig_atomic_t is_fatal;

static void halt(int signal)
{
    (void)signal;
    nap_ms(300);
    if (is_fatal)
        raise(SIGKILL);
    mprotect((char *)operand + HALF, HALF, PROT_READ | PROT_WRITE);
}

int main(void)
{
    int rank = start(4);
    long long *memory, first = 0;
    long double unit = 1;
    MPI_Win win;
    MPI_Comm node;
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    operand = mmap(NULL, 2 * HALF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < COUNT; i++)
        operand[i] = STEP;
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = halt}, NULL) == 0);
    OK(MPI_Win_allocate(2 * HALF + sizeof unit, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    for (int round = 0; round < 2; round++) {
        OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
        if (rank == 1) {
            is_fatal = round;
            CHECK(mprotect((char *)operand + HALF, HALF, PROT_NONE) == 0);
        }
        /* From another node, nothing of rank 1's would come before it halts. */
        while (rank != 1 && size_of(node) > 1 && first <= 4 * round * STEP) {
            OK(MPI_Get(&first, 1, MPI_LONG_LONG, 0, 0, 1, MPI_LONG_LONG, win));
            OK(MPI_Win_flush(0, win));
        }
        /* Only rank 0 itself can add that, so the next one goes there too. */
        if (rank == 3)
            OK(MPI_Accumulate(&unit, 1, MPI_LONG_DOUBLE, 0, COUNT, 1, MPI_LONG_DOUBLE, MPI_SUM, win));
        OK(MPI_Accumulate(operand, COUNT, MPI_LONG_LONG, 0, 0, COUNT, MPI_LONG_LONG, MPI_SUM, win));
        OK(MPI_Win_unlock(0, win));
        if (round == 0) {
            OK(MPI_Barrier(MPI_COMM_WORLD));
            for (int i = 0; i < COUNT && rank == 0; i++)
                CHECK(memory[i] == 4 * STEP);
            OK(MPI_Barrier(MPI_COMM_WORLD));
        }
    }
    if (rank == 0) {
        OK(MPI_Recv(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        OK(MPI_Recv(NULL, 0, MPI_INT, 3, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
        for (int i = 0; i < COUNT; i++)
            CHECK(memory[i] == 7 * STEP || (memory[i] == 8 * STEP && i < COUNT / 2));
    } else {
        OK(MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD));
    }
    return finish(1 << 1);
}
