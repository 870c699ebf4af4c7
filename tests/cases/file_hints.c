/* ranks: 1
 * A file reports the hints in effect, defaults included, apart from those requested. Setting merges,
 * and changes neither a hint that only an open can set nor one whose new value is refused. */
#include "file.h"

static int has(int (*query)(MPI_File, MPI_Info *), MPI_File file, const char *key, const char *value)
{
    MPI_Info info;
    OK(query(file, &info));
    int found = info_has(info, key, value);
    OK(MPI_Info_free(&info));
    return found;
}

#define IN_EFFECT(key, value) has(MPI_File_get_info, file, key, value)
#define REQUESTED(key, value) has(MPIX_File_get_info_requested, file, key, value)

int main(void)
{
    start(1);
    MPI_Info info;
    MPI_File file;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "file_perm", "640"));
    OK(MPI_Info_set(info, "cb_nodes", " 4"));
    OK(MPI_Info_set(info, "striping_factor", "8"));
    OK(MPI_Info_set(info, "striping_unit", "65536"));
    OK(MPI_Info_set(info, "access_style", "random"));
    OK(MPI_File_open(WORLD, "data", NEW, info, &file));
    CHECK(IN_EFFECT("filename", "data") && IN_EFFECT("file_perm", "0640") && IN_EFFECT("cb_nodes", "4"));
    CHECK(IN_EFFECT("mpi_error_range", "operation") && IN_EFFECT("mpi_error_scope", "object"));
    CHECK(IN_EFFECT("striping_factor", "8") && IN_EFFECT("striping_unit", "65536"));
    CHECK(!IN_EFFECT("access_style", NULL) && REQUESTED("access_style", "random"));
    CHECK(REQUESTED("file_perm", "640") && !REQUESTED("mpi_error_range", NULL));

    set_hint(file, "file_perm", "600");
    set_hint(file, "striping_unit", "4096");
    CHECK(IN_EFFECT("striping_unit", "65536"));
    set_hint(file, "cb_nodes", "many");
    set_hint(file, "filename", "other");
    set_hint(file, "collective_buffering", "FALSE");
    CHECK(IN_EFFECT("file_perm", "0640") && IN_EFFECT("cb_nodes", "4") && IN_EFFECT("filename", "data"));
    CHECK(IN_EFFECT("collective_buffering", "false") && REQUESTED("cb_nodes", "many"));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", info));
    CHECK(REQUESTED("cb_nodes", " 4"));
    OK(MPI_File_close(&file));

    OK(MPI_File_open(WORLD, "data", MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE, info, &file));
    CHECK(!IN_EFFECT("file_perm", NULL));
    OK(MPI_File_close(&file));

    /* Without hints, the stripe is the file system's block. */
    struct stat status;
    char block[32];
    file = opened(WORLD, "data", SCRATCH);
    CHECK(stat("data", &status) == 0);
    snprintf(block, sizeof block, "%ld", (long)status.st_blksize);
    CHECK(IN_EFFECT("striping_unit", block) && !IN_EFFECT("striping_factor", NULL) && IN_EFFECT("cb_nodes", "1"));
    OK(MPI_File_close(&file));
    return finish(0);
}
