/* ranks: 2
 * A long message of a rank to itself arrives whole and in order, with any layouts and whichever end starts first. One
 * that does not fit is truncated. */
#include "check.h"

enum { LONG = 300000 };
static int out[2 * LONG], in[2 * LONG + 1];

static void check_message(int rank, MPI_Datatype *types, int sent, int received, int is_posted)
{
    MPI_Request requests[3];
    MPI_Status status;
    int count, last = 7, got = 0;
    memset(in, -1, sizeof in);
    if (is_posted)
        OK(MPI_Irecv(in, 1, types[received], MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, requests));
    OK(MPI_Isend(out, 1, types[sent], rank, 1, MPI_COMM_WORLD, requests + 1));
    OK(MPI_Isend(&last, 1, MPI_INT, rank, 1, MPI_COMM_WORLD, requests + 2));
    if (!is_posted) {
        OK(MPI_Probe(rank, 1, MPI_COMM_WORLD, &status));
        OK(MPI_Irecv(in, 1, types[received], rank, MPI_ANY_TAG, MPI_COMM_WORLD, requests));
    }
    OK(MPI_Recv(&got, 1, MPI_INT, rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Wait(requests, &status));
    OK(MPI_Waitall(2, requests + 1, MPI_STATUSES_IGNORE));
    OK(MPI_Get_count(&status, MPI_INT, &count));
    CHECK(got == 7 && count == LONG && status.MPI_SOURCE == rank && status.MPI_TAG == 1);
    for (int i = 0; i < LONG; i++)
        CHECK(in[i << received] == i << sent && (!received || in[2 * i + 1] == -1));
    CHECK(in[LONG << received] == -1);
}

int main(int argc, char **argv)
{
    MPI_Datatype types[2];
    OK(MPI_Init(&argc, &argv));
    OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    int rank = rank_in(MPI_COMM_WORLD), class;
    for (int i = 0; i < 2 * LONG; i++)
        out[i] = i;
    for (int gaps = 0; gaps < 2; gaps++) {
        OK(MPI_Type_vector(LONG, 1, 1 + gaps, MPI_INT, types + gaps));
        OK(MPI_Type_commit(types + gaps));
    }
    for (int way = 0; way < 8; way++)
        check_message(rank, types, way & 1, way >> 1 & 1, way >> 2);

    memset(in, -1, sizeof in);
    int error = MPI_Sendrecv(out, LONG, MPI_INT, rank, 0, in, LONG - 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    OK(MPI_Error_class(error, &class));
    CHECK(class == MPI_ERR_TRUNCATE && in[LONG - 2] == LONG - 2 && in[LONG - 1] == -1);
    return finish(0);
}
