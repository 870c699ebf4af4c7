/* ranks: 3
 * Spawned jobs get their arguments exactly, share collectives and windows with their parents, spawn in
 * turn, and do not end while a parent still needs them. A job that cannot start gives an error in all. */
#include "check.h"

static char *words[] = {"child", ":", "-n", "two words", "", "$HOME;\n", NULL};

static void work_together(MPI_Comm inter, int is_child)
{
    MPI_Comm all, node;
    OK(MPI_Intercomm_merge(inter, is_child, &all));
    int rank = rank_in(all), size = size_of(all), *cell, seen = -1;
    CHECK(size == 5 && rank == rank_in(MPI_COMM_WORLD) + 3 * is_child);
    CHECK(sum_over(all, rank) == 10);
    OK(MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    CHECK(sum_over(node, is_child) == is_child * size_of(node));

    MPI_Win win;
    OK(MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, all, &cell, &win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, size - 1 - rank, 0, win));
    OK(MPI_Get(&seen, 1, MPI_INT, size - 1 - rank, 0, 1, MPI_INT, win));
    OK(MPI_Win_unlock(size - 1 - rank, win));
    CHECK(seen == (2 * size - 2 - rank) % size);
    OK(MPI_Win_free(&win));

    enum { LARGE = 1 << 20 };
    int *large = calloc(LARGE, sizeof *large);
    large[LARGE - 1] = rank;
    OK(MPI_Bcast(large, LARGE, MPI_INT, 4, all));
    CHECK(large[LARGE - 1] == 4);
    free(large);
    OK(MPI_Comm_free(&node));
    OK(MPI_Comm_disconnect(&all));
}

static int be_child(int argc, char **argv, MPI_Comm parent)
{
    int *appnum, found, mine = 1;
    if (strcmp(argv[1], "child") == 0) {
        CHECK(argc == 7);
        for (int word = 0; words[word]; word++)
            CHECK(strcmp(argv[1 + word], words[word]) == 0);
        work_together(parent, 1);
        MPI_Comm grandchild;
        OK(MPI_Comm_spawn(argv[0], (char *[]){"leaf", NULL}, 1, MPI_INFO_NULL, 1, MPI_COMM_WORLD, &grandchild,
                          MPI_ERRCODES_IGNORE));
        OK(MPI_Reduce(NULL, &mine, 1, MPI_INT, MPI_SUM, rank_in(grandchild) ? MPI_PROC_NULL : MPI_ROOT, grandchild));
        CHECK(rank_in(grandchild) == 1 || mine == 100);
        MPI_Request request;
        OK(MPIX_Comm_idisconnect(&parent, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        OK(MPI_Comm_get_parent(&parent));
        CHECK(parent == MPI_COMM_NULL);
    } else {
        char here[4096];
        OK(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found));
        CHECK(found && getcwd(here, sizeof here) && (*appnum == 0 || strcmp(here, "/") == 0));
        mine = 100 + *appnum;
        OK(MPI_Reduce(&mine, NULL, 1, MPI_INT, MPI_SUM, 0, parent));
    }
    return MPI_Finalize();
}

int main(int argc, char **argv)
{
    MPI_Comm parent, children;
    if (argc > 1) {
        OK(MPI_Init(NULL, NULL));
        OK(MPI_Comm_get_parent(&parent));
        return be_child(argc, argv, parent);
    }
    int rank = start(3), codes[3] = {-1, -1, -1}, sum = 0;
    OK(MPI_Comm_get_parent(&parent));
    CHECK(parent == MPI_COMM_NULL);

    const char *failures[] = {"./no-such-program", "false", "true"};
    for (int failure = 0; failure < 3; failure++) {
        CHECK_CLASS(MPI_Comm_spawn(failures[failure], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children,
                                   codes), MPI_ERR_SPAWN);
        CHECK(children == MPI_COMM_NULL && (rank != 0 || class_of(codes[1]) == MPI_ERR_SPAWN));
    }
    CHECK_CLASS(MPI_Comm_spawn_multiple(2, (char *[]){argv[0], "false"}, (char **[]){words, words}, (int[]){1, 1},
                                        (MPI_Info[]){MPI_INFO_NULL, MPI_INFO_NULL}, 0, MPI_COMM_WORLD, &children,
                                        codes), MPI_ERR_SPAWN);
    CHECK_CLASS(MPI_Comm_spawn(argv[0], words, -1, MPI_INFO_NULL, 1, MPI_COMM_WORLD, &children, codes), MPI_ERR_ARG);

    OK(MPI_Comm_spawn(rank == 2 ? argv[0] : NULL, words, rank == 2 ? 2 : -7, MPI_INFO_NULL, 2, MPI_COMM_WORLD,
                      &children, codes));
    CHECK(codes[0] == MPI_SUCCESS && codes[1] == MPI_SUCCESS && codes[2] == -1);
    work_together(children, 0);
    OK(MPI_Comm_disconnect(&children));

    MPI_Info infos[2] = {MPI_INFO_NULL};
    OK(MPI_Info_create(&infos[1]));
    OK(MPI_Info_set(infos[1], "wdir", "/"));
    char *leaf[] = {"leaf", NULL};
    OK(MPI_Comm_spawn_multiple(2, (char *[]){argv[0], argv[0]}, (char **[]){leaf, leaf}, (int[]){1, 2}, infos, 0,
                               MPI_COMM_WORLD, &children, codes));
    /* They have nothing left to do but finalize. */
    nap_ms(300);
    OK(MPI_Reduce(NULL, &sum, 1, MPI_INT, MPI_SUM, rank == 0 ? MPI_ROOT : MPI_PROC_NULL, children));
    CHECK(rank != 0 || sum == 302);
    return finish(0);
}
