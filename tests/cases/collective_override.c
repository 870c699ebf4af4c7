/* ranks: 5
 * MPI_T picks a collective's algorithm before MPI_Init, and says that it is too late afterwards. */
#include "check.h"

int main(void)
{
    int provided, index, scope, count;
    unsigned long value;
    MPI_T_cvar_handle algorithm;
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    OK(MPI_T_cvar_get_index("allreduce_algorithm", &index));
    OK(MPI_T_cvar_get_info(index, 0, 0, 0, 0, 0, 0, 0, 0, &scope));
    CHECK(scope == MPI_T_SCOPE_ALL_EQ);
    OK(MPI_T_cvar_handle_alloc(index, NULL, &algorithm, &count));
    CHECK(MPI_T_cvar_write(algorithm, &(unsigned long){99}) == MPI_T_ERR_INVALID);
    OK(MPI_T_cvar_write(algorithm, &(unsigned long){6}));

    int rank = start(5);
    CHECK(MPI_T_cvar_write(algorithm, &(unsigned long){rank}) == MPI_T_ERR_CVAR_SET_NEVER);
    OK(MPI_T_cvar_read(algorithm, &value));
    CHECK(value == 6 && sum_over(MPI_COMM_WORLD, rank) == 10);
    OK(MPI_T_finalize());
    return finish(0);
}
