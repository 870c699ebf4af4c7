// What a callback throws reaches the program's catch through the MPI call, and the library goes on working.
#include "../check.h"

#define THROWS(call, wanted)                     \
    try {                                        \
        call;                                    \
        fail(__FILE__, __LINE__, #call, "");     \
    } catch (int thrown) {                       \
        CHECK(thrown == (wanted));               \
    }

static MPI_Comm world = MPI_COMM_WORLD;
static bool armed;

static int maybe_throw(int what)
{
    if (armed) {
        armed = false;
        throw what;
    }
    return MPI_SUCCESS;
}

static void throw_code(MPI_Comm *, int *code, ...)
{
    throw *code;
}

static void handlers()
{
    MPI_Errhandler handler;
    MPI_Request requests[2];
    int pair[2] = {}, one;
    OK(MPI_Comm_create_errhandler(throw_code, &handler));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, handler));
    THROWS(MPI_Send(pair, 1, MPI_INT, 9, 0, MPI_COMM_SELF), MPI_ERR_RANK);
    THROWS(MPI_Type_size(MPI_DATATYPE_NULL, &one), MPI_ERR_TYPE);
    THROWS(MPI_Comm_call_errhandler(MPI_COMM_SELF, MPI_ERR_OTHER), MPI_ERR_OTHER);
    OK(MPI_Isend(pair, 2, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[0]));
    OK(MPI_Irecv(&one, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]));
    THROWS(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(requests[1] == MPI_REQUEST_NULL);
    OK(MPI_Errhandler_free(&handler));
}

static void attributes()
{
    MPI_Comm comm, copy;
    MPI_Datatype type, twin;
    int key, flag;
    void *value;
    OK(MPI_Comm_create_keyval([](MPI_Comm, int, void *, void *, void *, int *) { return maybe_throw(1); },
                              [](MPI_Comm, int, void *, void *) { return maybe_throw(2); }, &key, NULL));
    OK(MPI_Comm_dup(world, &comm));
    OK(MPI_Comm_set_attr(comm, key, &key));
    THROWS((armed = true, MPI_Comm_dup(comm, &copy)), 1);
    THROWS((armed = true, MPI_Comm_delete_attr(comm, key)), 2);
    THROWS((armed = true, MPI_Comm_free(&comm)), 2);
    OK(MPI_Comm_get_attr(comm, key, &value, &flag));
    CHECK(flag && value == &key);
    OK(MPI_Comm_dup(comm, &copy));
    OK(MPI_Barrier(copy));
    OK(MPI_Comm_free(&copy));
    OK(MPI_Comm_free(&comm));

    OK(MPI_Type_create_keyval([](MPI_Datatype, int, void *, void *, void *, int *) { return maybe_throw(3); },
                              [](MPI_Datatype, int, void *, void *) { return maybe_throw(4); }, &key, NULL));
    OK(MPI_Type_contiguous(2, MPI_INT, &type));
    OK(MPI_Type_set_attr(type, key, &key));
    THROWS((armed = true, MPI_Type_dup(type, &twin)), 3);
    THROWS((armed = true, MPI_Type_free(&type)), 4);
    OK(MPI_Type_free(&type));
}

static void generalized_requests()
{
    for (int thrower = 0; thrower < 2; thrower++) {
        MPI_Request request;
        OK(MPI_Grequest_start([](void *state, MPI_Status *) { return *(int *)state ? MPI_SUCCESS : maybe_throw(0); },
                              [](void *) { return maybe_throw(1); }, [](void *, int) { return maybe_throw(2); },
                              &thrower, &request));
        THROWS((armed = true, MPI_Cancel(&request)), 2);
        OK(MPI_Grequest_complete(request));
        THROWS((armed = true, MPI_Wait(&request, MPI_STATUS_IGNORE)), thrower);
    }
}

static void operations()
{
    MPI_Op op;
    int in = 1, out = 2;
    MPI_Request request = MPI_REQUEST_NULL;
    OK(MPI_Op_create([](void *, void *, int *, MPI_Datatype *) { throw 5; }, true, &op));
    THROWS(MPI_Reduce_local(&in, &out, 1, MPI_INT, op), 5);

    // Each of two ranks runs the operation, once it has the other's value.
    THROWS(MPI_Allreduce(&in, &out, 1, MPI_INT, op, world), 5);
    OK(MPI_Barrier(world));
    THROWS((MPI_Iallreduce(&in, &out, 1, MPI_INT, op, world, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)), 5);
    OK(MPI_Barrier(world));
    // No one sends this message.
    THROWS((MPI_Iallreduce(&in, &out, 1, MPI_INT, op, world, &request),
            MPI_Recv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 1, world, MPI_STATUS_IGNORE)), 5);
    OK(MPI_Allreduce(&in, &out, 1, MPI_INT, MPI_SUM, world));
    CHECK(out == 2);
    OK(MPI_Op_free(&op));
}

int main()
{
    OK(MPI_Init(NULL, NULL));
    handlers();
    attributes();
    generalized_requests();
    operations();
    OK(MPI_Barrier(world));
    OK(MPI_Finalize());
}
