/* What MPICH has kept from MPI-1, its extensions, and mistakes that it lets pass. It follows check.h. */

#define AT(...) ((MPI_Aint[]){__VA_ARGS__})
#define TYPES(...) ((MPI_Datatype[]){__VA_ARGS__})

static MPI_Datatype bounded(MPI_Datatype type, MPI_Aint lb, MPI_Aint ub)
{
    MPI_Aint low, extent;
    OK(MPI_Type_get_extent(type, &low, &extent));
    CHECK(low == lb && low + extent == ub);
    return type;
}

static MPI_Datatype pair(MPI_Datatype first, MPI_Datatype second, MPI_Aint at)
{
    MPI_Datatype type;
    OK(MPI_Type_create_struct(2, INTS(1, 1), AT(0, at), TYPES(first, second), &type));
    return type;
}

static void markers(void)
{
    MPI_Datatype low = bounded(pair(MPI_INT, MPI_LB, -3), -3, 4), high = bounded(pair(MPI_INT, MPI_UB, 13), 0, 13);
    MPI_Datatype both = bounded(pair(low, MPI_UB, 6), -3, 6), type, olds[3];
    bounded(pair(low, MPI_INT, -100), -3, 4);
    bounded(pair(low, MPI_INT, 100), -3, 104);
    bounded(pair(high, MPI_INT, -100), -100, 13);
    bounded(pair(high, MPI_INT, 100), 0, 13);
    bounded(pair(both, MPI_UB, 2), -3, 6);
    /* Only an upper bound takes the place of the padding. */
    OK(MPI_Type_struct(3, INTS(1, 1, 1), AT(0, 8, 16), TYPES(MPI_LB, MPI_DOUBLE, MPI_CHAR), &type));
    bounded(type, 0, 24);
    OK(MPI_Type_contiguous(2, both, &type));
    bounded(type, -3, 15);
    OK(MPI_Type_create_resized(both, 0, 1, &type));
    bounded(type, 0, 1);

    int integers[4], size, sum[3] = {1, 1, 1};
    MPI_Aint addresses[3];
    OK(MPI_Type_struct(3, INTS(1, 1, 1), AT(0, 4, 8), TYPES(MPI_LB, MPI_INT, MPI_UB), &type));
    OK(MPI_Type_commit(&type));
    OK(MPI_Type_get_contents(type, 4, 3, 3, integers, addresses, olds));
    OK(MPI_Type_size(MPI_UB, &size));
    CHECK(olds[0] == MPI_LB && olds[2] == MPI_UB && addresses[2] == 8 && size == 0);
    OK(MPI_Reduce_local(INTS(5, 6, 7), sum, 1, type, MPI_SUM));
    SAME(sum, 1, 7, 1);

    for (int portable = 0; portable < 2; portable++) {
        MPI_File file;
        int stored[4];
        OK(MPI_File_open(MPI_COMM_SELF, "view", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
        OK(MPI_File_set_view(file, 0, MPI_INT, type, portable ? "external32" : "native", MPI_INFO_NULL));
        OK(MPI_File_write(file, INTS(8, 9), 2, MPI_INT, MPI_STATUS_IGNORE));
        OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, portable ? "external32" : "native", MPI_INFO_NULL));
        OK(MPI_File_read(file, stored, 4, MPI_INT, MPI_STATUS_IGNORE));
        SAME(stored, 0, 8, 0, 9);
        OK(MPI_File_close(&file));
    }
}

struct countdown {
    int left;
    MPI_Request request;
};

static int count_down(void *state, MPI_Status *status)
{
    struct countdown *it = state;
    return --it->left ? MPI_SUCCESS : MPI_Grequest_complete(it->request);
}

static void polled_requests(void)
{
    struct countdown slow = {5}, quick = {2};
    MPIX_Grequest_class class;
    int flag, index;
    OK(MPIX_Grequest_start(NULL, NULL, NULL, count_down, NULL, &slow, &slow.request));
    OK(MPIX_Grequest_class_create(NULL, NULL, NULL, count_down, NULL, &class));
    OK(MPIX_Grequest_class_allocate(class, &quick, &quick.request));
    MPI_Request requests[] = {slow.request, quick.request};
    OK(MPI_Test(requests, &flag, MPI_STATUS_IGNORE));
    CHECK(!flag && slow.left == 4 && quick.left == 2);
    OK(MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE));
    CHECK(index == 1 && slow.left == 2);
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    CHECK(slow.left == 0 && quick.left == 0);
}

static void extensions(void)
{
    unsigned short one_and_two[][2] = {{0x3c00, 0x4000}, {0x3f80, 0x4000}};
    for (int i = 0; i < 2; i++) {
        unsigned short sum = one_and_two[i][0];
        OK(MPI_Reduce_local(one_and_two[i], &sum, 1, i ? MPIX_BFLOAT16 : MPIX_C_FLOAT16, MPI_SUM));
        CHECK(sum == one_and_two[i][1]);
    }

    MPI_Datatype vector;
    MPI_Count runs, bytes;
    MPIX_Iov iov[3];
    OK(MPI_Type_vector(3, 2, 5, MPI_INT, &vector));
    OK(MPIX_Type_iov_len(vector, 20, &runs, &bytes));
    CHECK(runs == 2 && bytes == 16);
    OK(MPIX_Type_iov(vector, 1, iov, 3, &runs));
    CHECK(runs == 2 && iov[1].iov_base == (void *)40 && iov[1].iov_len == 8);
}

static void forgive(MPI_Comm *comm, int *code, ...)
{
    *code = MPI_SUCCESS;
}

static void mistakes(void)
{
    MPI_Errhandler handler;
    MPI_Comm comm;
    MPI_Datatype type;
    int room[2] = {0, 7}, position = 0;
    OK(MPI_Unpack(INTS(3), sizeof(int), &position, room, 2, MPI_INT, MPI_COMM_SELF));
    CHECK(position == sizeof(int) && room[0] == 3 && room[1] == 7);
    OK(MPI_Comm_split(MPI_COMM_WORLD, -1, 0, &comm));
    OK(MPI_Comm_create_errhandler(forgive, &handler));
    OK(MPI_Comm_set_errhandler(comm, handler));
    OK(MPI_Send(room, 1, MPI_INT, 7, 0, comm));
    OK(MPI_Comm_free(&comm));
    OK(MPI_Cart_create(MPI_COMM_WORLD, 1, INTS(0), INTS(0), 0, &comm));
    CHECK(comm == MPI_COMM_NULL);
    OK(MPI_Type_vector(0, 1, 1, MPI_DATATYPE_NULL, &type));
    OK(MPI_Type_create_struct(2, INTS(0, 3), AT(0, 0), TYPES(MPI_DATATYPE_NULL, MPI_INT), &type));
    bounded(type, 0, 12);
    OK(MPI_Type_create_f90_real(6, 30, &type));
    OK(MPI_Type_free(&type));
    OK(MPI_Error_class(MPIX_ERR_EAGAIN, &position));
    CHECK(position == MPIX_ERR_EAGAIN);
}

int main(void)
{
    OK(MPI_Init(NULL, NULL));
    markers();
    polled_requests();
    extensions();
    mistakes();
    return MPI_Finalize();
}
