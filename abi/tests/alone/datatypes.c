#include "../check.h"

static const int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
static int picked[12];

/* The numbers that one item of a new datatype selects. It frees the datatype. */
static int *pick(MPI_Datatype *type)
{
    MPI_Aint position = 0, end;
    char packed[sizeof numbers];
    memset(picked, -1, sizeof picked);
    FAILS(MPI_Pack_external("external32", numbers, 1, *type, packed, sizeof packed, &position), MPI_ERR_TYPE);
    OK(MPI_Type_commit(type));
    OK(MPI_Pack_external("external32", numbers, 1, *type, packed, sizeof packed, &position));
    OK(MPI_Pack_external_size("external32", 1, *type, &end));
    CHECK(position == end);
    position = 0;
    OK(MPI_Unpack_external("external32", packed, end, &position, picked, end / 4, MPI_INT));
    OK(MPI_Type_free(type));
    CHECK(*type == MPI_DATATYPE_NULL);
    return picked;
}

static void constructors(void)
{
    MPI_Datatype t, two[] = {MPI_INT, MPI_2INT};
    MPI_Aint bytes[] = {20, 4};
    OK(MPI_Type_contiguous(2, MPI_INT, &t));
    SAME(pick(&t), 0, 1, -1);
    OK(MPI_Type_vector(2, 2, 3, MPI_INT, &t));
    SAME(pick(&t), 0, 1, 3, 4, -1);
    OK(MPI_Type_create_hvector_c(2, 1, 16, MPI_INT, &t));
    SAME(pick(&t), 0, 4, -1);
    OK(MPI_Type_indexed(2, INTS(1, 2), INTS(7, 2), MPI_INT, &t));
    SAME(pick(&t), 7, 2, 3, -1);
    OK(MPI_Type_create_hindexed(2, INTS(1, 2), bytes, MPI_INT, &t));
    SAME(pick(&t), 5, 1, 2, -1);
    OK(MPI_Type_create_indexed_block(2, 2, INTS(7, 2), MPI_INT, &t));
    SAME(pick(&t), 7, 8, 2, 3, -1);
    OK(MPI_Type_create_hindexed_block(2, 1, bytes, MPI_INT, &t));
    SAME(pick(&t), 5, 1, -1);
    OK(MPI_Type_create_struct(2, INTS(1, 1), bytes, two, &t));
    SAME(pick(&t), 5, 1, 2, -1);
    OK(MPI_Type_create_struct(0, NULL, NULL, NULL, &t));
    SAME(pick(&t), -1);
    OK(MPI_Type_create_subarray(2, INTS(3, 4), INTS(2, 1), INTS(1, 2), MPI_ORDER_C, MPI_INT, &t));
    SAME(pick(&t), 6, 10, -1);
    OK(MPI_Type_create_darray(3, 1, 1, INTS(12), INTS(MPI_DISTRIBUTE_CYCLIC), INTS(2), INTS(3), MPI_ORDER_C,
                              MPI_INT, &t));
    SAME(pick(&t), 2, 3, 8, 9, -1);
}

static void decoding(void)
{
    MPI_Datatype inner, outer, found, kept;
    MPI_Aint addresses[2], lb, extent;
    MPI_Count ni, na, nl, nd, large[3], size;
    int ints[3], i, a, d, combiner;

    OK(MPI_Type_vector_c(1LL << 32, 1, -2, MPI_INT, &inner));
    OK(MPI_Type_size(inner, &i));
    OK(MPI_Type_size_c(inner, &size));
    CHECK(i == MPI_UNDEFINED && size == 1LL << 34);
    FAILS(MPI_Type_get_envelope(inner, &i, &a, &d, &combiner), MPI_ERR_TYPE);
    OK(MPI_Type_get_envelope_c(inner, &ni, &na, &nl, &nd, &combiner));
    CHECK(ni == 0 && na == 0 && nl == 3 && nd == 1 && combiner == MPI_COMBINER_VECTOR);
    OK(MPI_Type_get_contents_c(inner, 0, 0, 3, 1, NULL, NULL, large, &found));
    CHECK(large[0] == 1LL << 32 && large[2] == -2 && found == MPI_INT);

    OK(MPI_Type_create_resized(inner, -4, 12, &outer));
    OK(MPI_Type_get_extent(outer, &lb, &extent));
    CHECK(lb == -4 && extent == 12);
    FAILS(MPI_Type_get_contents(outer, 3, 1, 1, ints, addresses, &found), MPI_ERR_ARG);

    /* Each handle that decoding gives out is the program's to free, even after it has freed its own. */
    OK(MPI_Type_get_contents(outer, 3, 2, 1, ints, addresses, &found));
    CHECK(found == inner && addresses[0] == -4 && addresses[1] == 12);
    kept = inner;
    OK(MPI_Type_free(&found));
    OK(MPI_Type_free(&inner));
    OK(MPI_Type_get_contents(outer, 3, 2, 1, ints, addresses, &found));
    OK(MPI_Type_free(&outer));
    OK(MPI_Type_size_x(found, &size));
    CHECK(found == kept && size == 1LL << 34);
    OK(MPI_Type_free(&found));
    FAILS(MPI_Type_size(kept, &i), MPI_ERR_TYPE);
}

static void predefined(void)
{
    MPI_Datatype t, again;
    char name[MPI_MAX_OBJECT_NAME], longer[300] = {0};
    int length;
    OK(MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &t));
    CHECK(t == MPI_REAL8);
    OK(MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &t));
    CHECK(t == MPI_DOUBLE_INT);
    OK(MPI_Type_get_value_index(MPI_BYTE, MPI_INT, &t));
    CHECK(t == MPI_DATATYPE_NULL);
    OK(MPI_Type_create_f90_real(7, MPI_UNDEFINED, &t));
    OK(MPI_Type_create_f90_real(7, MPI_UNDEFINED, &again));
    CHECK(t == again);
    FAILS(MPI_Type_free(&t), MPI_ERR_TYPE);

    OK(MPI_Type_get_name(MPI_UINT8_T, name, &length));
    CHECK(strcmp(name, "MPI_UINT8_T") == 0 && length == 11);
    OK(MPI_Type_dup(MPI_INT, &t));
    OK(MPI_Type_set_name(t, memset(longer, 'x', sizeof longer - 1)));
    OK(MPI_Type_get_name(t, name, &length));
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && strlen(name) == (size_t)length);
    CHECK(MPI_Type_fromint(MPI_Type_toint(t)) == t);
}

static void mistakes(void)
{
    MPI_Datatype t = MPI_INT;
    MPI_Aint position = 0;
    char room[4];
    FAILS(MPI_Type_free(&t), MPI_ERR_TYPE);
    FAILS(MPI_Type_contiguous(-1, MPI_INT, &t), MPI_ERR_COUNT);
    FAILS(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &t), MPI_ERR_TYPE);
    FAILS(MPI_Type_contiguous(1, (MPI_Datatype)MPI_SUM, &t), MPI_ERR_TYPE);
    FAILS(MPI_Type_contiguous(1, (MPI_Datatype)&t, &t), MPI_ERR_TYPE);
    FAILS(MPI_Type_contiguous(1, MPI_INT, NULL), MPI_ERR_ARG);
    FAILS(MPI_Type_indexed(-1, NULL, NULL, MPI_INT, &t), MPI_ERR_COUNT);
    FAILS(MPI_Type_indexed(1, INTS(-1), INTS(0), MPI_INT, &t), MPI_ERR_ARG);
    FAILS(MPI_Type_create_subarray(1, INTS(1), INTS(1), INTS(0), 0, MPI_INT, &t), MPI_ERR_ARG);
    FAILS(MPI_Pack_external("native", numbers, 1, MPI_INT, room, 4, &position), MPI_ERR_UNSUPPORTED_DATAREP);
    FAILS(MPI_Pack_external("external32", numbers, 2, MPI_INT, room, 4, &position), MPI_ERR_TRUNCATE);
    FAILS(MPI_Pack_external("external32", NULL, 1, MPI_INT, room, 4, &position), MPI_ERR_BUFFER);
    CHECK(position == 0 && t == MPI_INT);
}

int main(void)
{
    constructors();
    decoding();
    predefined();
    mistakes();
}
