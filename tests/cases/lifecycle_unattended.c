/* ranks: 4
 * Constructors of several rounds finish although only rank 3 is in the library.
 * The others wait for its signal outside. Their arguments are overwritten as soon as the calls return. */
#include "check.h"

enum { N = 6 };

int main(void)
{
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);

    MPI_Comm world = MPI_COMM_WORLD, half, node, inter, made[N - 1];
    MPI_Group all, ours, theirs;
    MPI_Request req[N];
    MPI_Win win;
    int rank = start(4), side = rank % 2, pid = getpid(), pids[4], source = rank, one = 1, next = (rank + 1) % 4, received;
    char tag[] = "unattended";
    long *base;
    OK(MPI_Allgather(&pid, 1, MPI_INT, pids, 1, MPI_INT, world));
    OK(MPI_Comm_split(world, side, rank, &half));
    OK(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    OK(MPI_Intercomm_create(half, 0, world, 1 - side, 1, &inter));
    OK(MPI_Comm_group(world, &all));
    OK(MPI_Comm_group(half, &ours));
    OK(MPI_Group_difference(all, ours, &theirs));

    OK(MPIX_Intercomm_icreate(half, 0, world, 1 - side, 2, &made[0], &req[0]));
    OK(MPIX_Intercomm_icreate_from_groups(ours, 0, theirs, 0, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &made[1], &req[1]));
    OK(MPIX_Intercomm_imerge(inter, side, &made[2], &req[2]));
    OK(MPIX_Comm_icreate_from_group(all, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &made[3], &req[3]));
    OK(MPIX_Dist_graph_icreate(world, 1, &source, &one, &next, &one, MPI_INFO_NULL, 0, &made[4], &req[4]));
    OK(MPIX_Win_iallocate_shared(8, 8, MPI_INFO_NULL, node, &base, &win, &req[5]));
    tag[0] = 'X', source = one = next = -1;
    OK(MPI_Group_free(&all));
    OK(MPI_Group_free(&ours));
    OK(MPI_Group_free(&theirs));

    if (rank != 3)
        CHECK(sigwait(&go, &received) == 0);
    OK(MPI_Waitall(N, req, MPI_STATUSES_IGNORE));
    for (int other = 0; rank == 3 && other < 3; other++)
        CHECK(kill(pids[other], SIGUSR1) == 0);

    for (int i = 0; i < N - 1; i++)
        CHECK(sum_over(made[i], 1 << rank) == (i >= 2 ? 15 : side ? 5 : 10));
    CHECK(rank_in(made[2]) == 2 * side + rank / 2);
    OK(MPI_Dist_graph_neighbors(made[4], 1, &source, &one, 1, &next, &one));
    CHECK(source == (rank + 3) % 4 && next == (rank + 1) % 4);
    OK(MPI_Win_free(&win));
    return finish(0);
}
