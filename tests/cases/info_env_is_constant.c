/* ranks: 2
 * MPI_INFO_ENV holds what MPI_Info_create_env gives, before MPI_Init and after a change of directory. */
#include "check.h"

static void check_equal(MPI_Info one, MPI_Info other)
{
    char key[MPI_MAX_INFO_KEY], ours[MPI_MAX_INFO_VAL + 1], theirs[MPI_MAX_INFO_VAL + 1];
    int keys, other_keys, found;
    OK(MPI_Info_get_nkeys(one, &keys));
    OK(MPI_Info_get_nkeys(other, &other_keys));
    CHECK(keys == other_keys);
    for (int n = 0; n < keys; n++) {
        OK(MPI_Info_get_nthkey(one, n, key));
        OK(MPI_Info_get(one, key, MPI_MAX_INFO_VAL, ours, &found));
        OK(MPI_Info_get(other, key, MPI_MAX_INFO_VAL, theirs, &found));
        CHECK(found && strcmp(ours, theirs) == 0);
    }
}

int main(int argc, char **argv)
{
    MPI_Info before, after;
    char value[16];
    int found;
    OK(MPI_Info_create_env(argc, argv, &before));
    OK(MPI_Init(&argc, &argv));
    CHECK(chdir("/") == 0);
    OK(MPI_Info_create_env(0, NULL, &after));
    check_equal(MPI_INFO_ENV, before);
    check_equal(MPI_INFO_ENV, after);
    OK(MPI_Info_get(before, "maxprocs", sizeof value - 1, value, &found));
    CHECK(found && strcmp(value, "2") == 0);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank_in(MPI_COMM_WORLD) == 0)
        passed();
    return MPI_Finalize();
}
