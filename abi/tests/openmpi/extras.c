/* What a program that Open MPI has built counts on. */
#define OMPI_OMIT_MPI1_COMPAT_DECLS 0
#include <mpi.h>
#include <mpi-ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(claim) ((claim) ? (void)0 : (printf("line %d: not so: %s\n", __LINE__, #claim), exit(1)))

/* The address is in the executable's own data. */
static MPI_Datatype initial = MPI_DOUBLE;
static MPI_Comm failed;

static void on_error(MPI_Comm *comm, int *code, ...)
{
    failed = *code == MPI_ERR_RANK ? *comm : NULL;
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    CHECK(*type == MPI_DOUBLE && *count == 1);
    *(double *)inout += *(double *)in;
}

static void handles(int size)
{
    MPI_Datatype pair, inner;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Op op;
    double one = 1;
    int integer;
    MPI_Type_contiguous(2, initial, &pair);
    MPI_Type_get_contents(pair, 1, 0, 1, &integer, NULL, &inner);
    CHECK(inner == MPI_DOUBLE && MPI_Type_f2c(MPI_Type_c2f(pair)) == pair);
    MPI_Type_free(&pair);
    CHECK(pair == MPI_DATATYPE_NULL && MPI_Comm_c2f(MPI_COMM_WORLD) == 0 && MPI_Comm_f2c(1) == MPI_COMM_SELF);
    MPI_Op_create(add, 1, &op);
    MPI_Iallreduce(MPI_IN_PLACE, &one, 1, MPI_DOUBLE, op, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(one == size && request == MPI_REQUEST_NULL);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    CHECK(MPI_Send(&one, 1, MPI_DOUBLE, size, 0, MPI_COMM_WORLD) == MPI_ERR_RANK && failed == MPI_COMM_WORLD);
    CHECK(MPI_Send(&one, 1, NULL, 0, 0, MPI_COMM_WORLD) == MPI_ERR_TYPE);
    MPI_Type_size(MPI_2DOUBLE_COMPLEX, &integer);
    CHECK(integer == 32);
}

static void attributes(void)
{
    MPI_Comm copy;
    int kept, dropped, flag, *value;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &kept, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, kept, &kept);
    MPI_Comm_set_attr(MPI_COMM_WORLD, dropped, &kept);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_get_attr(copy, kept, &value, &flag);
    CHECK(flag && value == &kept);
    MPI_Comm_get_attr(copy, dropped, &value, &flag);
    CHECK(!flag);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &value, &flag);
    CHECK(flag && *value >= 32767);
}

static void short_strings(void)
{
    struct { char name[MPI_MAX_OBJECT_NAME], after; } room = {"", '!'};
    char name[100] = {0}, key[MPI_MAX_INFO_KEY];
    MPI_Info info;
    int length, keys, flag;
    MPI_Comm_set_name(MPI_COMM_SELF, memset(name, 'n', 99));
    MPI_Comm_get_name(MPI_COMM_SELF, room.name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && room.after == '!');
    MPI_Comm_get_info(MPI_COMM_WORLD, &info);
    CHECK(MPI_Info_set(info, name, "value") == MPI_ERR_INFO_KEY);
    for (MPI_Info_get_nkeys(info, &keys); keys > 0; keys--) {
        MPI_Info_get_nthkey(info, keys - 1, key);
        MPI_Info_get_valuelen(info, key, &length, &flag);
        CHECK(flag);
    }
}

/* Later headers don't declare these, but the libraries still have them. */
static void removed_calls(void)
{
    extern int old_hvector(int, int, MPI_Aint, MPI_Datatype, MPI_Datatype *) __asm__("MPI_Type_hvector");
    extern int old_extent(MPI_Datatype, MPI_Aint *) __asm__("MPI_Type_extent");
    MPI_Datatype type;
    MPI_Aint extent;
    old_hvector(2, 1, 100, MPI_INT, &type);
    old_extent(type, &extent);
    CHECK(extent == 104);
}

int main(void)
{
    int rank, size, version, subversion;
    MPI_Get_version(&version, &subversion);
    CHECK(version == MPI_VERSION && subversion == MPI_SUBVERSION);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(MPIX_Query_cuda_support() == 0);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRHANDLER_NULL) == MPI_ERR_ARG);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    handles(size);
    attributes();
    short_strings();
    removed_calls();
    if (rank == 0)
        puts("passed");
    return MPI_Finalize();
}
