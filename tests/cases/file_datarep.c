/* ranks: 2
 * A registered representation stores each int as six decimal digits and each char as two, by the
 * program's functions. */
#include "file.h"

/* More than the library converts at once. */
enum { PAIRS = 600000 };

typedef struct {
    int number;
    char letter;
} Pair;

static MPI_Datatype pair;

static int extent_of(MPI_Datatype type, MPI_Aint *extent, void *state)
{
    CHECK(!strcmp(state, "state"));
    *extent = type == MPI_INT ? 6 : 2;
    return type == MPI_INT || type == MPI_CHAR ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int digits_of(MPI_Datatype type, MPI_Offset element)
{
    return type == pair && element % 2 ? 2 : 6;
}

static int encode(void *user, MPI_Datatype type, MPI_Count count, void *file, MPI_Offset position, void *state)
{
    for (MPI_Offset i = position; i < position + count; i++) {
        int digits = digits_of(type, i);
        int value = type != pair ? ((int *)user)[i] : i % 2 ? ((Pair *)user)[i / 2].letter : ((Pair *)user)[i / 2].number;
        if (value < 0)
            return MPI_ERR_OTHER;
        for (int digit = digits - 1; digit >= 0; digit--, value /= 10)
            ((char *)file)[digit] = '0' + value % 10;
        file = (char *)file + digits;
    }
    return MPI_SUCCESS;
}

static int decode(void *user, MPI_Datatype type, MPI_Count count, void *file, MPI_Offset position, void *state)
{
    const char *next = file;
    for (MPI_Offset i = position; i < position + count; i++) {
        int value = 0;
        for (int digit = digits_of(type, i); digit > 0; digit--)
            value = value * 10 + *next++ - '0';
        if (type == pair && i % 2)
            ((Pair *)user)[i / 2].letter = value;
        else
            *(type == pair ? &((Pair *)user)[i / 2].number : (int *)user + i) = value;
    }
    return MPI_SUCCESS;
}

static int encode_few(void *user, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state)
{
    return encode(user, type, count, file, position, state);
}

int main(void)
{
    int rank = start(2), values[] = {10 + rank, 999998 + rank}, back[3] = {0}, count;
    char image[32] = {0}, name[MPI_MAX_DATAREP_STRING];
    MPI_Status status;
    MPI_Request request;
    MPI_Datatype type;
    MPI_Offset disp;
    MPI_Aint extent;
    OK(MPI_Register_datarep_c("decimal", decode, encode, extent_of, "state"));
    OK(MPI_Register_datarep("one way", MPI_CONVERSION_FN_NULL, encode_few, extent_of, "state"));
    CHECK_CLASS(MPI_Register_datarep_c("decimal", decode, encode, extent_of, NULL), MPI_ERR_DUP_DATAREP);
    CHECK_CLASS(MPI_Register_datarep_c("native", decode, encode, extent_of, NULL), MPI_ERR_DUP_DATAREP);

    MPI_File file = opened(WORLD, "data", SCRATCH);
    OK(MPI_Type_create_subarray(1, (int[]){2}, (int[]){1}, &rank, MPI_ORDER_C, MPI_INT, &type));
    OK(MPI_Type_commit(&type));
    OK(MPI_File_set_view(file, 0, MPI_INT, type, "one way", MPI_INFO_NULL));
    OK(MPI_File_get_type_extent(file, type, &extent));
    OK(MPI_File_write_all(file, values, 2, MPI_INT, &status));
    CHECK(extent == 12 && count_in(&status, MPI_INT) == 2 && asked(MPI_File_get_position, file) == 2);
    CHECK(slurp("data", image, sizeof image) == 24 && !strcmp(image, "000010000011999998999999"));
    CHECK_CLASS(MPI_File_read_at(file, 0, back, 1, MPI_INT, IGNORE), MPI_ERR_CONVERSION);
    CHECK_CLASS(MPI_File_write(file, &extent, 1, MPI_AINT, IGNORE), MPI_ERR_CONVERSION);
    CHECK_CLASS(MPI_File_write_all(file, &(int){-1}, rank, MPI_INT, IGNORE), MPI_ERR_CONVERSION);

    OK(MPI_File_set_view(file, 0, MPI_INT, type, "decimal", MPI_INFO_NULL));
    OK(MPI_File_iread(file, back, 3, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    CHECK(count_in(&status, MPI_INT) == 2 && back[0] == values[0] && back[1] == values[1] && back[2] == 0);
    OK(MPI_File_get_view(file, &disp, &type, &type, name));
    CHECK(!strcmp(name, "decimal"));
    OK(MPI_File_close(&file));

    static Pair pairs[PAIRS];
    OK(MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4}, (MPI_Datatype[]){MPI_INT, MPI_CHAR}, &pair));
    OK(MPI_Type_commit(&pair));
    for (int i = 0; i < PAIRS; i++)
        pairs[i] = (Pair){i, i % 100};
    file = opened(MPI_COMM_SELF, rank ? "odd" : "even", SCRATCH);
    OK(MPI_File_set_view(file, 0, MPI_CHAR, MPI_CHAR, "decimal", MPI_INFO_NULL));
    OK(MPI_File_write(file, pairs, PAIRS, pair, IGNORE));
    /* The end of the file cuts the last letter short. */
    OK(MPI_File_set_size(file, 8 * PAIRS - 1));
    memset(pairs, 0, sizeof pairs);
    OK(MPI_File_read_at(file, 0, pairs, PAIRS, pair, &status));
    OK(MPI_Get_elements(&status, pair, &count));
    CHECK(count == 2 * PAIRS - 1);
    for (int i = 0; i < PAIRS; i++)
        CHECK(pairs[i].number == i && pairs[i].letter == (i < PAIRS - 1 ? i % 100 : 0));
    OK(MPI_File_close(&file));
    return finish(0);
}
