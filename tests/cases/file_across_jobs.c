/* ranks: 2
 * Parents and their spawned children share a file's pointer, whichever job has rank 0. */
#include "file.h"

enum { EACH = 50 };

int main(int argc, char **argv)
{
    int rank = start(2), back[4 * EACH + 1];
    MPI_Comm parent, others, all;
    OK(MPI_Comm_get_parent(&parent));
    int is_child = parent != MPI_COMM_NULL;
    others = parent;
    if (!is_child)
        OK(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &others, MPI_ERRCODES_IGNORE));

    for (int children_first = 0; children_first < 2; children_first++) {
        int own = 2 * is_child + rank, seen[4] = {0};
        OK(MPI_Intercomm_merge(others, is_child != children_first, &all));
        MPI_File file = opened(all, "data", SCRATCH);
        for (int i = 0; i < EACH; i++)
            OK(MPI_File_write_shared(file, &own, 1, MPI_INT, IGNORE));
        OK(MPI_File_sync(file));
        CHECK(slurp("data", back, sizeof back) == 4 * EACH * sizeof(int));
        for (int i = 0; i < 4 * EACH; i++)
            seen[back[i]]++;
        CHECK(seen[0] == EACH && seen[1] == EACH && seen[2] == EACH && seen[3] == EACH);
        OK(MPI_File_close(&file));
        OK(MPI_Comm_free(&all));
    }
    OK(MPI_Comm_disconnect(&others));
    return is_child ? MPI_Finalize() : finish(0);
}
