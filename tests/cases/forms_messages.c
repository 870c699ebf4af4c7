/* ranks: 2
 * The `int` forms of every mode of send, of matched probes, of buffers and of packing. */
#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { MOST = 50000 };
static int rank, peer, out[MOST], in[MOST];
static char space[sizeof out + MPI_BSEND_OVERHEAD];

static void fill(int *values, int count)
{
    for (int i = 0; i < count; i++)
        values[i] = 2 * i + rank;
}

static void expect(const MPI_Status *status, int count)
{
    int found;
    OK(MPI_Get_count(status, MPI_INT, &found));
    CHECK(found == count && status->MPI_SOURCE == peer && status->MPI_TAG == 3);
    for (int i = 0; i < count; i++)
        CHECK(in[i] == 2 * i + peer);
    memset(in, 0, sizeof in);
}

typedef int Blocking(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Requested(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void modes(int count)
{
    Blocking *blocking[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    Requested *requested[] = {MPI_Isend,     MPI_Issend,     MPI_Irsend,     MPI_Ibsend,
                              MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
    for (int form = 0; form < 12; form++) {
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Status statuses[2];
        OK(MPI_Irecv(in, MOST, MPI_INT, peer, 3, WORLD, &requests[0]));
        OK(MPI_Barrier(WORLD));
        OK(form < 4 ? blocking[form](out, count, MPI_INT, peer, 3, WORLD)
                    : requested[form - 4](out, count, MPI_INT, peer, 3, WORLD, &requests[1]));
        OK(MPI_Startall(form >= 8, &requests[1]));
        for (int flag = 0; !flag;)
            OK(MPI_Request_get_status_all(2, requests, &flag, statuses));
        OK(MPI_Waitall(2, requests, statuses));
        expect(statuses, count);
        OK(form >= 8 ? MPI_Request_free(&requests[1]) : MPI_SUCCESS);
        OK(MPI_Buffer_flush());
    }
}

static void swaps(int count)
{
    MPI_Request request, send;
    MPI_Status status;
    MPI_Message message;
    int flag = 0, index;
    OK(MPI_Isendrecv(out, count, MPI_INT, peer, 3, in, MOST, MPI_INT, peer, MPI_ANY_TAG, WORLD, &request));
    while (!flag)
        OK(MPI_Request_get_status_any(1, &request, &index, &flag, &status));
    OK(MPI_Wait(&request, IGNORE));
    expect(&status, count);
    fill(in, count);
    OK(MPI_Sendrecv_replace(in, count, MPI_INT, peer, 3, MPI_ANY_SOURCE, 3, WORLD, &status));
    expect(&status, count);
    fill(in, count);
    OK(MPI_Isendrecv_replace(in, count, MPI_INT, peer, 3, peer, 3, WORLD, &request));
    OK(MPI_Wait(&request, &status));
    expect(&status, count);

    OK(MPI_Isend(out, count, MPI_INT, peer, 3, WORLD, &send));
    for (flag = 0; !flag;)
        OK(MPI_Improbe(MPI_ANY_SOURCE, 3, WORLD, &flag, &message, IGNORE));
    OK(MPI_Imrecv(in, count, MPI_INT, &message, &request));
    OK(MPI_Wait(&request, &status));
    OK(MPI_Wait(&send, IGNORE));
    expect(&status, count);
}

/* A buffered send uses the buffer of its communicator, or else that of its session. */
static void buffers(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Status status;
    void *address;
    int size;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    OK(MPI_Comm_create_from_group(group, "buffers", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    for (int own = 0; own < 2; own++) {
        CHECK_CLASS(MPI_Bsend(out, MOST, MPI_INT, peer, 3, comm), MPI_ERR_BUFFER);
        OK(own ? MPI_Comm_attach_buffer(comm, space, sizeof space)
               : MPI_Session_attach_buffer(session, space, sizeof space));
        OK(MPI_Bsend(out, MOST, MPI_INT, peer, 3, comm));
        OK(own ? MPI_Comm_iflush_buffer(comm, &request) : MPI_Session_iflush_buffer(session, &request));
        OK(MPI_Recv(in, MOST, MPI_INT, peer, 3, comm, &status));
        expect(&status, MOST);
        OK(MPI_Wait(&request, IGNORE));
        OK(own ? MPI_Comm_detach_buffer(comm, &address, &size) : MPI_Session_detach_buffer(session, &address, &size));
        CHECK(address == space && size == sizeof space);
    }
    OK(MPI_Comm_free(&comm));
    OK(MPI_Session_finalize(&session));
}

static void packing(void)
{
    MPI_Datatype odd;
    MPI_Aint lb, extent;
    int size, position = 0, back[3];
    OK(MPI_Type_indexed(2, (int[]){1, 1}, (int[]){1, 3}, MPI_INT, &odd));
    OK(MPI_Type_commit(&odd));
    OK(MPI_Type_get_true_extent(odd, &lb, &extent));
    OK(MPI_Pack_size(1, odd, WORLD, &size));
    CHECK(lb == 4 && extent == 12 && size == 8);
    OK(MPI_Pack(out, 1, odd, space, 12, &position, WORLD));
    OK(MPI_Pack(out, 1, MPI_INT, space, 12, &position, WORLD));
    CHECK(position == 12);
    CHECK_CLASS(MPI_Pack(out, 1, MPI_INT, space, 12, &position, WORLD), MPI_ERR_TRUNCATE);
    OK(MPI_Sendrecv_replace(space, position, MPI_PACKED, peer, 3, peer, 3, WORLD, IGNORE));
    position = 0;
    OK(MPI_Unpack(space, 12, &position, back, 3, MPI_INT, WORLD));
    CHECK(position == 12 && back[0] == 2 + peer && back[1] == 6 + peer && back[2] == peer);
}

int main(void)
{
    void *address;
    int size;
    rank = start(2), peer = 1 - rank;
    fill(out, MOST);
    OK(MPI_Buffer_attach(space, sizeof space));
    for (int count = 0; count <= MOST; count = count ? count * 100 : 5) {
        modes(count);
        swaps(count);
    }
    OK(MPI_Buffer_detach(&address, &size));
    CHECK(address == space && size == sizeof space);
    buffers();
    packing();
    return finish(0);
}
