/* ranks: 3  flags: --with-ft ulfm
 * While the program's file can't be run, a repair fails in all survivors. It succeeds once that is mended. */
#include "repair.h"
#include <sys/stat.h>

int main(int argc, char **argv)
{
    int is_replacement;
    struct stat status;
    MPI_Comm comm, next;
    CHECK(argc == 1 && stat(argv[0], &status) == 0);
    comm = enter(3, &is_replacement);
    if (!is_replacement) {
        kill_rank(comm, 2);
        if (rank_in(comm) == 0)
            CHECK(chmod(argv[0], 0600) == 0);
        int code = MPIX_Comm_repair(comm, &next);
        if (rank_in(comm) == 0)
            CHECK(chmod(argv[0], status.st_mode) == 0);
        CHECK_CLASS(code, MPI_ERR_SPAWN);
        repair(&comm);
    }
    CHECK(sum_over(comm, is_replacement) == 1);
    return leave(comm);
}
