/* ranks: 3  flags: --with-ft ulfm
 * A job replaces each rank that dies, the spawning root included, until none of the first ranks is left. */
#include "check.h"

enum { SIZE = 3, DEATHS = 5 };

/* Gives the newcomer the place of the dead rank, and tells it how many have died. */
static MPI_Comm fill_in(MPI_Comm inter, int is_new, int place, int *deaths)
{
    MPI_Comm merged, whole;
    OK(MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN));
    OK(MPI_Intercomm_merge(inter, is_new, &merged));
    OK(MPI_Bcast(deaths, 1, MPI_INT, 0, merged));
    OK(MPI_Comm_split(merged, 0, is_new ? (*deaths - 1) % SIZE : place, &whole));
    OK(MPI_Comm_free(&merged));
    OK(MPI_Comm_free(&inter));
    return whole;
}

int main(int argc, char **argv)
{
    MPI_Comm comm, inter, survivors;
    int deaths = 0;
    OK(MPI_Init(&argc, &argv));
    OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    OK(MPI_Comm_get_parent(&inter));
    if (inter == MPI_COMM_NULL)
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    else
        comm = fill_in(inter, 1, -1, &deaths);

    while (deaths < DEATHS) {
        int place = rank_in(comm), victim = deaths++ % SIZE, flag = 1;
        CHECK(size_of(comm) == SIZE && sum_over(comm, place) == 3);
        kill_rank(comm, victim);
        if (place == (victim + 1) % SIZE) {
            CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, victim, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
            OK(MPIX_Comm_revoke(comm));
        } else {
            CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, (victim + 1) % SIZE, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
        }
        OK(MPIX_Comm_shrink(comm, &survivors));
        OK(MPIX_Comm_agree(survivors, &flag));
        CHECK(size_of(survivors) == SIZE - 1);
        OK(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, survivors, &inter, MPI_ERRCODES_IGNORE));
        OK(MPI_Comm_free(&survivors));
        OK(MPI_Comm_free(&comm));
        comm = fill_in(inter, 0, place, &deaths);
    }
    int place = rank_in(comm);
    CHECK(sum_over(comm, deaths) == SIZE * DEATHS);
    OK(MPI_Finalize());
    if (place == 0)
        passed();
    return 0;
}
