/* ranks: 3
 * Once all members have called, operations on files finish though no rank is in the library. Many
 * may be pending, in any order on different parents, and a close gives its descriptor back. */
#include "file.h"

enum { MANY = 40 };

static int descriptors_of(const char *name)
{
    struct stat named, held;
    int count = 0;
    for (int fd = 0; fd < 256 && stat(name, &named) == 0; fd++)
        count += fstat(fd, &held) == 0 && held.st_dev == named.st_dev && held.st_ino == named.st_ino;
    return count;
}

/* A barrier that does not enter MPI. */
static void meet(int rank, const char *place)
{
    char name[32];
    snprintf(name, sizeof name, "%s%d", place, rank);
    CHECK(mkdir(name, 0700) == 0);
    UNTIL(entries(".", place) == 3);
}

int main(void)
{
    int rank = start(3);
    enter_new_folder();

    MPI_File file, files[MANY];
    MPI_Request req[MANY];
    OK(MPIX_File_iopen(WORLD, "data", NEW, MPI_INFO_NULL, &file, req));
    UNTIL(descriptors_of("data") == 1);
    meet(rank, "opened");
    OK(MPI_Wait(req, IGNORE));

    OK(MPIX_File_ipreallocate(file, 4096, &req[0]));
    OK(MPIX_File_iset_size(file, 100, &req[1]));
    OK(MPIX_File_iset_view(file, 100, MPI_INT, MPI_INT, "native", MPI_INFO_NULL, &req[2]));
    OK(MPI_File_iwrite_shared(file, &rank, 1, MPI_INT, &req[3]));
    OK(MPIX_File_iclose(&file, &req[4]));
    UNTIL(descriptors_of("data") == 0);
    CHECK(length_of("data") == 112);
    meet(rank, "closed");
    if (!rank)
        OK(MPIX_File_idelete("data", MPI_INFO_NULL, &req[5]));
    UNTIL(length_of("data") < 0);
    OK(MPI_Waitall(rank ? 5 : 6, req, MPI_STATUSES_IGNORE));

    MPI_Comm parents[MANY];
    char name[32];
    for (int i = 0; i < MANY; i++)
        OK(MPI_Comm_dup(WORLD, &parents[i]));
    for (int step = 0; step < MANY; step++) {
        int i = rank == 1 ? MANY - 1 - step : step;
        snprintf(name, sizeof name, "many%d", i);
        OK(MPIX_File_iopen(parents[i], name, SCRATCH, MPI_INFO_NULL, &files[i], &req[i]));
        OK(MPI_Comm_free(&parents[i]));
    }
    OK(MPI_Waitall(MANY, req, MPI_STATUSES_IGNORE));
    CHECK(entries(".", "many") == MANY);
    for (int step = 0; step < MANY; step++) {
        int i = rank == 2 ? MANY - 1 - step : step;
        OK(MPIX_File_iclose(&files[i], &req[i]));
    }
    UNTIL(entries(".", "many") == 0);
    meet(rank, "deleted");
    OK(MPI_Waitall(MANY, req, MPI_STATUSES_IGNORE));
    return finish(0);
}
