/* ranks: 2
 * Calls that the standard does not allow, or does not know, and that other MPIs accept. */
#include "file.h"

static void expect(MPI_File file, const int *words, int count)
{
    int back[16];
    OK(MPI_File_sync(file));
    CHECK(slurp("data", back, sizeof back) == count * sizeof(int) && !memcmp(back, words, count * sizeof(int)));
    OK(MPI_File_set_size(file, 0));
}

static void open_and_delete(const char *name, const char *path)
{
    MPI_File file = opened(WORLD, name, NEW);
    OK(MPI_File_write_ordered(file, "ab", 2, MPI_CHAR, IGNORE));
    OK(MPI_File_close(&file));
    CHECK(length_of(path) == 4);
    OK(MPI_Barrier(WORLD));
    if (rank_in(WORLD) == 0) {
        OK(MPI_File_delete(name, MPI_INFO_NULL));
        CHECK(length_of(path) < 0);
    }
}

int main(void)
{
    int rank = start(2), own[3] = {1 + rank, 3 + rank, 5 + rank}, amode;
    MPI_Datatype pair, type = rank ? MPI_BYTE : MPI_INT;
    MPI_Status status;
    enter_new_folder();

    open_and_delete("ufs:data", "data");
    open_and_delete("nfs:data", "data");
    open_and_delete("lustre:12:30", "12:30");
    open_and_delete("12:30", "12:30");
    open_and_delete("./ufs:data", "ufs:data");

    MPI_File file = opened(WORLD, "data", NEW | 1 << 20);
    OK(MPI_File_get_amode(file, &amode));
    CHECK(amode == (NEW | 1 << 20));

    OK(MPI_File_set_view(file, 4, type, type, rank ? "internal" : "native", MPI_INFO_NULL));
    OK(MPI_File_write_at_all(file, rank ? 4 : 0, own, 1, MPI_INT, IGNORE));
    expect(file, (int[]){0, 1, 2}, 3);

    /* Data need not be whole etypes. */
    OK(MPI_File_set_view(file, 0, MPI_DOUBLE, MPI_DOUBLE, "native", MPI_INFO_NULL));
    for (int i = 0; i < 3; i++)
        OK(MPI_File_write(file, &own[i], rank, MPI_INT, IGNORE));
    CHECK(asked(MPI_File_get_position, file) == rank);
    expect(file, (int[]){2, 4, 6}, 3);

    /* A filetype that is used once may have any extent. */
    OK(MPI_Type_vector(2, 1, 2, MPI_INT, &pair));
    OK(MPI_Type_create_resized(pair, 0, -4 * rank, &type));
    OK(MPI_Type_commit(&type));
    view_ints(file, 4 * rank, type);
    OK(MPI_File_write_all(file, own, 2, MPI_INT, IGNORE));
    expect(file, (int[]){1, 2, 3, 4}, 4);

#ifdef MPI_UB
    /* MPICH's ABI has markers for the bounds. */
    MPI_Datatype fields[] = {MPI_LB, MPI_INT, MPI_UB};
    OK(MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, 4 * rank, 8}, fields, &type));
    OK(MPI_Type_commit(&type));
    view_ints(file, 0, type);
    OK(MPI_File_write_all(file, own, 3, MPI_INT, IGNORE));
    expect(file, (int[]){1, 2, 3, 4, 5, 6}, 6);
    OK(MPI_File_set_view(file, 0, MPI_INT, type, "external32", MPI_INFO_NULL));
    OK(MPI_File_write_all(file, own, 2, MPI_INT, IGNORE));
    expect(file, (const int *)(char[]){0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 4}, 4);
#endif

    /* One rank's call is split and the other's is not, and the split one ends by another's name. */
    view_ints(file, 4 * rank, every(2, MPI_INT));
    for (int splitter = 0; splitter < 2; splitter++) {
        if (rank == splitter) {
            OK(MPI_File_write_at_all_begin(file, 0, own, 3, MPI_INT));
            OK(MPI_File_write_all_end(file, own, &status));
        } else {
            OK(MPI_File_write_at_all(file, 0, own, 3, MPI_INT, &status));
        }
        CHECK(count_in(&status, MPI_INT) == 3);
        expect(file, (int[]){1, 2, 3, 4, 5, 6}, 6);
    }
    OK(MPI_File_close(&file));

    file = opened(WORLD, "data", MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL);
    OK(MPI_File_read_shared(file, own, 0, MPI_INT, IGNORE));
    OK(MPI_File_preallocate(file, 8));
    CHECK(length_of("data") == 8);
    OK(MPI_File_close(&file));
    return finish(0);
}
