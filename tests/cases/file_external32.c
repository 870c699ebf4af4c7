/* ranks: 2
 * In external32 a file holds big-endian values of portable sizes, and a view is scaled to them.
 * A registered representation without conversion functions serves only types that keep their extents. */
#include "file.h"

static MPI_Aint extent_in(MPI_File file, MPI_Datatype type)
{
    MPI_Aint extent = -1;
    OK(MPI_File_get_type_extent(file, type, &extent));
    return extent;
}

static int four_bytes(MPI_Datatype type, MPI_Aint *extent, void *state)
{
    CHECK((type == MPI_INT || type == MPI_LONG) && !strcmp(state, "state"));
    *extent = 4;
    return MPI_SUCCESS;
}

int main(void)
{
    int rank = start(2), two = 2, ones[] = {1, 1}, places[] = {0, 3};
    long values[] = {0x01020304 + rank, -2 - rank}, back[] = {0, 0, 77};
    unsigned char image[17];
    MPI_Status status;
    MPI_Datatype type, triple;
    MPI_File file = opened(WORLD, "data", SCRATCH);

    OK(MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, "internal", MPI_INFO_NULL));
    CHECK(extent_in(file, MPI_LONG) == sizeof(long));
    OK(MPI_Type_create_subarray(1, &two, ones, &rank, MPI_ORDER_C, MPI_LONG, &type));
    OK(MPI_Type_commit(&type));
    OK(MPI_File_set_view(file, 0, MPI_LONG, type, "external32", MPI_INFO_NULL));
    OK(MPI_File_write_all(file, values, 2, MPI_LONG, &status));
    CHECK(count_in(&status, MPI_LONG) == 2 && asked(MPI_File_get_position, file) == 2);
    CHECK(slurp("data", image, sizeof image) == 16);
    CHECK(!memcmp(image, "\1\2\3\4\1\2\3\5\xff\xff\xff\xfe\xff\xff\xff\xfd", 16));

    /* The end of the file cuts the one item short. */
    OK(MPI_Type_contiguous(3, MPI_LONG, &triple));
    OK(MPI_Type_commit(&triple));
    OK(MPI_File_read_at(file, 0, back, 1, triple, &status));
    CHECK(count_in(&status, MPI_LONG) == 2 && back[0] == values[0] && back[1] == values[1] && back[2] == 77);

    CHECK(extent_in(file, MPI_LONG) == 4 && extent_in(file, triple) == 12 && extent_in(file, type) == 8);
#define EXTENT(constructor, bytes) do { OK(constructor); CHECK(extent_in(file, type) == bytes); } while (0)
    MPI_Aint bytes[] = {0, 100};
    EXTENT(MPI_Type_dup(triple, &type), 12);
    EXTENT(MPI_Type_vector(3, 2, 5, MPI_LONG, &type), 48);
    EXTENT(MPI_Type_create_hvector(3, 2, 50, MPI_LONG, &type), 108);
    EXTENT(MPI_Type_indexed(2, ones, places, MPI_LONG, &type), 16);
    EXTENT(MPI_Type_create_hindexed(2, ones, bytes, MPI_LONG, &type), 104);
    EXTENT(MPI_Type_create_indexed_block(2, 2, places, MPI_LONG, &type), 20);
    EXTENT(MPI_Type_create_hindexed_block(2, 2, bytes, MPI_LONG, &type), 108);
    EXTENT(MPI_Type_create_struct(2, ones, bytes, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &type), 101);
    EXTENT(MPI_Type_create_resized(MPI_LONG, 0, 24, &type), 24);
    EXTENT(MPI_Type_create_darray(2, rank, 1, (int[]){10}, (int[]){MPI_DISTRIBUTE_CYCLIC}, &two, &two,
                                  MPI_ORDER_C, MPI_LONG, &type), 40);

    char datarep[MPI_MAX_DATAREP_STRING];
    MPI_Offset disp;
    OK(MPI_Register_datarep("four", MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, four_bytes, "state"));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "four", MPI_INFO_NULL));
    OK(MPI_File_get_view(file, &disp, &type, &type, datarep));
    CHECK_CLASS(MPI_File_read(file, back, 1, triple, IGNORE), MPI_ERR_CONVERSION);
    OK(MPI_File_read(file, &two, 1, MPI_INT, IGNORE));
    CHECK(!strcmp(datarep, "four") && !memcmp(&two, image, 4));
    OK(MPI_File_close(&file));
    return finish(0);
}
