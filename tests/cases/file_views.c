/* ranks: 3
 * Under seeded random views, every form of write changes just the rank's own bytes and every read finds
 * them, up to the end of the file. A view that one member can't have is set in none. */
#define _GNU_SOURCE
#include "file.h"
#include <sys/syscall.h>
#include <sys/vfs.h>

enum { TILE = 60, TILES = 40, CELLS = TILE * TILES, NO_ONE = 3 };

static int is_remote;

/* Stands in for the C library's, so that some trials are as on GPFS, where reads have two phases too. */
int fstatfs(int fd, struct statfs *status)
{
    int result = syscall(SYS_fstatfs, fd, status);
    if (is_remote)
        status->f_type = 0x47504653;
    return result;
}

static void trial(int rank, unsigned seed)
{
    static int mine[2 * CELLS], back[2 * CELLS + 2], image[CELLS + 1], places[CELLS];
    int owner[TILE], cells[TILE], each = 0, count = 0, form = seed % 4, step = 1 + seed / 4 % 2;
    char number[16];
    MPI_Status status;
    MPI_Datatype indexed, filetype, memory = every(step, MPI_INT);
    MPI_File file;
    MPI_Info info;

    is_remote = seed % 3;
    OK(MPI_Info_create(&info));
    snprintf(number, sizeof number, "%d", 1 + seed * 37 % 500);
    OK(MPI_Info_set(info, "striping_unit", number));
    OK(MPI_Info_set(info, "striping_factor", seed % 7 < 3 ? "2" : "1"));
    OK(MPI_File_open(WORLD, "data", SCRATCH, info, &file));
    OK(MPI_Info_free(&info));

    /* In some trials rank 2 has an empty filetype. */
    int has_two = seed % 5;
    for (int i = 0; i < TILE; i++) {
        owner[i] = i && rand_r(&seed) % 2 ? owner[i - 1] : rand_r(&seed) % 4;
        if (owner[i] == 2 && !has_two)
            owner[i] = NO_ONE;
        if (owner[i] == rank)
            cells[each++] = i;
    }
    snprintf(number, sizeof number, "%d", 50 + rand_r(&seed) % 3000);
    set_hint(file, "cb_buffer_size", number);
    set_hint(file, "ind_rd_buffer_size", number);
    set_hint(file, "cb_nodes", rand_r(&seed) % 2 ? "2" : "8");
    memset(image, 0xff, sizeof image);
    OK(MPI_File_write_at_all(file, 0, image, rank ? 0 : CELLS, MPI_INT, IGNORE));

    OK(MPI_Type_create_indexed_block(each, 1, cells, MPI_INT, &indexed));
    OK(MPI_Type_create_resized(indexed, 0, sizeof owner, &filetype));
    OK(MPI_Type_commit(&filetype));
    view_ints(file, 0, filetype);
    for (int i = 0; i < CELLS; i++)
        if (owner[i % TILE] == rank)
            mine[step * count] = places[count] = i, count++;

    /* Two parts, which meet in the middle of a tile. */
    for (int part = 0, first = 0; part < 2; part++) {
        int length = part ? count - first : count / 3, *data = &mine[step * first];
        if (form == 0)
            OK(MPI_File_write(file, data, length, memory, &status));
        else if (form == 1)
            OK(MPI_File_write_at_all_begin(file, first, data, length, memory) ||
               MPI_File_write_at_all_end(file, data, &status));
        else
            OK(MPI_File_write_all(file, data, length, memory, &status));
        CHECK(count_in(&status, MPI_INT) == length);
        first += length;
    }
    OK(MPI_Barrier(WORLD));
    CHECK(slurp("data", image, sizeof image) == CELLS * sizeof(int));
    for (int i = 0; i < CELLS; i++)
        CHECK(image[i] == (owner[i % TILE] == NO_ONE ? -1 : i));

    int kept = rand_r(&seed) % CELLS, left = 0;
    OK(MPI_File_set_size(file, kept * sizeof(int)));
    while (left < count && places[left] < kept)
        left++;
    memset(back, 0xff, sizeof back);
    OK(MPI_File_read_at_all(file, 0, back, count, memory, &status));
    CHECK(count_in(&status, MPI_INT) == left);
    for (int i = 0; i <= step * count; i++)
        CHECK(back[i] == (i % step == 0 && i / step < left ? places[i / step] : -1));
    OK(MPI_File_seek(file, 0, MPI_SEEK_END));
    CHECK(asked(MPI_File_get_position, file) == left);
    for (int i = 0; i < count; i += 97) {
        MPI_Offset byte;
        OK(MPI_File_get_byte_offset(file, i, &byte));
        CHECK(byte == 4 * places[i]);
    }
    OK(MPI_File_close(&file));
}

int main(void)
{
    int rank = start(3);
    for (unsigned seed = 0; seed < 40; seed++)
        trial(rank, seed);

    MPI_Datatype backwards;
    MPI_Offset byte;
    MPI_File file = opened(WORLD, "data", SCRATCH);
    OK(MPI_Type_create_indexed_block(2, 1, (int[]){1, 0}, MPI_INT, &backwards));
    OK(MPI_Type_commit(&backwards));
    view_ints(file, 8, MPI_INT);
#define VIEW(etype, filetype, datarep) MPI_File_set_view(file, 0, etype, filetype, datarep, MPI_INFO_NULL)
    CHECK_CLASS(VIEW(MPI_INT, rank == 1 ? backwards : MPI_INT, "native"), MPI_ERR_TYPE);
    CHECK_CLASS(VIEW(MPI_INT, MPI_SHORT, "native"), MPI_ERR_TYPE);
    CHECK_CLASS(VIEW(MPI_INT, MPI_INT, "foreign"), MPI_ERR_UNSUPPORTED_DATAREP);
    OK(MPI_File_get_byte_offset(file, 1, &byte));
    CHECK(byte == 12);
    OK(MPI_File_close(&file));
    return finish(0);
}
