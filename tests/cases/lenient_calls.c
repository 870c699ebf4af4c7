/* ranks: 2
 * Calls that the standard forbids or leaves open, whose meaning is plain, and that other MPIs accept. */
#include "check.h"

#define INTS(...) ((int[]){__VA_ARGS__})
#define NO_TYPE MPI_DATATYPE_NULL

static MPI_Comm world = MPI_COMM_WORLD;
static int rank, deleted;

static void no_items_need_no_datatype(void)
{
    int zeros[2] = {0}, got = -1, size, position = 0;
    MPI_Datatype type, nulls[] = {NO_TYPE, NO_TYPE}, some[] = {NO_TYPE, NO_TYPE};
    MPI_Status status;
    OK(MPI_Sendrecv(NULL, 0, NO_TYPE, !rank, 0, NULL, 0, NO_TYPE, !rank, 0, world, &status));
    OK(MPI_Get_count(&status, MPI_INT, &size));
    CHECK(size == 0 && status.MPI_SOURCE == !rank);
    OK(MPI_Bcast(NULL, 0, rank ? NO_TYPE : MPI_INT, 0, world));
    OK(MPI_Allreduce(zeros, &got, 0, rank ? NO_TYPE : MPI_INT, MPI_SUM, world));
    OK(MPI_Reduce_scatter(zeros, &got, zeros, NO_TYPE, MPI_MAX, world));
    OK(MPI_Alltoallv(NULL, zeros, zeros, NO_TYPE, NULL, zeros, zeros, NO_TYPE, world));
    OK(MPI_Gatherv(&rank, rank, rank ? MPI_INT : NO_TYPE, &got, INTS(0, 1), zeros, MPI_INT, 0, world));
    CHECK(got == (rank ? -1 : 1));
    OK(MPI_Alltoallw(NULL, zeros, zeros, nulls, NULL, zeros, zeros, nulls, world));
    some[!rank] = MPI_INT;
    OK(MPI_Alltoallw(&rank, INTS(rank, !rank), zeros, some, &got, INTS(rank, !rank), zeros, some, world));
    CHECK(got == !rank);
    OK(MPI_Pack(NULL, 0, NO_TYPE, zeros, 8, &position, world));
    OK(MPI_Pack_size(0, NO_TYPE, world, &size));
    CHECK(size == 0 && position == 0);
    CHECK_CLASS(MPI_Send(zeros, 1, NO_TYPE, MPI_PROC_NULL, 0, world), MPI_ERR_TYPE);

    /* It is not committed. */
    OK(MPI_Type_vector(1, 1, 1, MPI_INT, &type));
    OK(MPI_Send(NULL, 0, type, MPI_PROC_NULL, 0, world));
    OK(MPI_Type_free(&type));

    MPI_Win win;
    OK(MPI_Win_create(&got, sizeof got, 1, MPI_INFO_NULL, world, &win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Put(NULL, 0, NO_TYPE, !rank, 0, 0, NO_TYPE, win));
    OK(MPI_Accumulate(NULL, 0, NO_TYPE, !rank, 0, 0, MPI_INT, MPI_SUM, win));
    OK(MPI_Get_accumulate(NULL, 0, NO_TYPE, NULL, 0, NO_TYPE, !rank, 0, 0, NO_TYPE, MPI_SUM, win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Win_free(&win));

    MPI_File file;
    OK(MPI_File_open(world, "none", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_write_all(file, &rank, rank, rank ? MPI_INT : NO_TYPE, &status));
    OK(MPI_File_close(&file));
}

static int count_deletion(MPI_Comm comm, int keyval, void *value, void *state)
{
    (void)comm, (void)keyval, (void)value, (void)state;
    deleted++;
    return MPI_SUCCESS;
}

static void ignore(MPI_Comm *comm, int *code, ...)
{
    (void)comm, (void)code;
}

static void copies_of_freed_handles_last_as_long_as_their_objects(void)
{
    int key, copies[2], size;
    MPI_Comm comm;
    OK(MPI_Comm_split(world, 0, -rank, &comm));
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &key, NULL));
    OK(MPI_Comm_set_attr(comm, key, NULL));
    copies[0] = copies[1] = key;
    OK(MPI_Comm_free_keyval(&key));
    OK(MPI_Comm_free_keyval(&copies[0]));

    MPI_Group group, again;
    OK(MPI_Comm_group(comm, &group));
    OK(MPI_Comm_group(comm, &again));
    CHECK(group == again);
    OK(MPI_Group_free(&(MPI_Group){group}));
    OK(MPI_Group_free(&again));
    OK(MPI_Group_size(group, &size));
    CHECK(size == 2);

    MPI_Errhandler handler, found;
    OK(MPI_Comm_create_errhandler(ignore, &handler));
    OK(MPI_Comm_set_errhandler(comm, handler));
    OK(MPI_Errhandler_free(&(MPI_Errhandler){handler}));
    OK(MPI_Comm_get_errhandler(comm, &found));
    CHECK(found == handler);
    OK(MPI_Errhandler_free(&found));

    OK(MPI_Comm_free(&comm));
    OK(MPI_Comm_free_keyval(&copies[1]));
    CHECK(deleted == 1 && copies[0] == MPI_KEYVAL_INVALID && copies[1] == MPI_KEYVAL_INVALID);

    MPI_Datatype inner, outer;
    OK(MPI_Type_contiguous(2, MPI_INT, &inner));
    OK(MPI_Type_contiguous(2, inner, &outer));
    OK(MPI_Type_free(&(MPI_Datatype){inner}));
    OK(MPI_Type_size(inner, &size));
    CHECK(size == 2 * sizeof(int));
    OK(MPI_Type_free(&outer));
    CHECK_CLASS(MPI_Type_size(inner, &size), MPI_ERR_TYPE);
}

static void odd_arguments(void)
{
    MPI_Datatype type;
    int size, position = 0, flag, dims[2] = {0};
    OK(MPI_Type_create_darray(2, rank, 1, INTS(6), INTS(MPI_DISTRIBUTE_NONE), INTS(MPI_DISTRIBUTE_DFLT_DARG), INTS(2),
                              MPI_ORDER_C, MPI_CHAR, &type));
    OK(MPI_Type_size(type, &size));
    CHECK(size == 3);
    OK(MPI_Type_free(&type));
    OK(MPI_Unpack(dims, 0, &position, &size, 1, MPI_INT, world));
    CHECK(position == 0 && size == 3);

    MPI_Comm grid;
    OK(MPI_Cart_create(world, 2, INTS(2, 1), INTS(0, 0), 0, &grid));
    OK(MPI_Cart_get(grid, 1, dims, &flag, &position));
    CHECK(dims[0] == 2 && dims[1] == 0 && position == rank);
    OK(MPI_Comm_free(&grid));

    unsigned char most;
    OK(MPI_Allreduce(&(unsigned char){rank ? 200 : 1}, &most, 1, MPI_BYTE, MPI_MAX, world));
    CHECK(most == 200);

    MPI_Info info;
    char text[16], latin[] = "caf\xe9 \xc3\xa9";
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "name", latin));
    OK(MPI_Info_get_string(info, "name", (size = sizeof text, &size), text, &flag));
    CHECK(size == sizeof latin && strcmp(text, latin) == 0);
    OK(MPI_Info_free(&info));
}

int main(void)
{
    rank = start(2);
    no_items_need_no_datatype();
    copies_of_freed_handles_last_as_long_as_their_objects();
    odd_arguments();
    return finish(0);
}
