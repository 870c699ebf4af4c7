/* What only MPICH's ABI has. It follows check.h. */

static int destroyed;

static void add_state(void *in, void *inout, MPI_Count count, MPI_Datatype type, void *state)
{
    CHECK(count == 1 && type == MPI_INT);
    *(int *)inout += *(int *)in + *(int *)state;
}

static void destroy(void *state)
{
    destroyed = *(int *)state;
}

int main(void)
{
    MPI_Op op;
    int sum = 1, state = 100;
    OK(MPIX_Op_create_x(add_state, destroy, 1, &state, &op));
    OK(MPI_Reduce_local(INTS(10), &sum, 1, MPI_INT, op));
    CHECK(sum == 111 && !destroyed);
    OK(MPI_Op_free(&op));
    CHECK(destroyed == 100);

    int major, minor, flag, keyval, size, *found;
    OK(MPI_Abi_get_version(&major, &minor));
    CHECK(major == -1 && minor == -1);
    OK(MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &flag));
    CHECK(!flag && !MPIX_Query_hip_support());

    MPI_Datatype vector, pair, copy;
    MPI_Aint lb, ub, extent;
    OK(MPI_Type_hvector(2, 1, 16, MPI_INT, &vector));
    OK(MPI_Type_struct(2, INTS(1, 1), (MPI_Aint[]){8, 32}, (MPI_Datatype[]){vector, MPI_DOUBLE}, &pair));
    OK(MPI_Type_lb(pair, &lb));
    OK(MPI_Type_ub(pair, &ub));
    OK(MPI_Type_extent(pair, &extent));
    CHECK(lb == 8 && ub == 40 && extent == 32);
    OK(MPI_Type_size((MPI_Type_f2c)((MPI_Type_c2f)(MPI_FLOAT_INT)), &size));
    CHECK(size == 8 && MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);

    OK(MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &keyval, NULL));
    OK(MPI_Type_set_attr(pair, keyval, &size));
    OK(MPI_Type_dup(pair, &copy));
    OK(MPI_Type_get_attr(copy, keyval, &found, &flag));
    CHECK(flag && found == &size);

    MPI_Status status = {.MPI_SOURCE = 3, .MPI_TAG = 4}, back;
    MPI_Fint integers[MPI_F_STATUS_SIZE];
    OK(MPI_Status_set_elements(&status, MPI_INT, 5));
    OK(MPI_Status_c2f(&status, integers));
    CHECK(integers[MPI_F_SOURCE] == 3 && integers[MPI_F_TAG] == 4);
    OK(MPI_Status_f2c(integers, &back));
    OK(MPI_Get_count(&back, MPI_INT, &size));
    CHECK(size == 5);
    return 0;
}
