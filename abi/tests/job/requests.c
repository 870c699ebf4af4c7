/* What the calls on requests store: handles, indices, flags and statuses. */
#include "../check.h"
#include <pthread.h>

static void *cancel(void *request)
{
    OK(MPI_Cancel(request));
    return NULL;
}

int main(void)
{
    MPI_Comm self = MPI_COMM_SELF;
    MPI_Request requests[3] = {MPI_REQUEST_NULL}, copy;
    MPI_Status statuses[3];
    MPI_Message message;
    pthread_t thread;
    int in[3], indices[3], index, flag, count;
    OK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &count));
    CHECK(count == MPI_THREAD_MULTIPLE);

    OK(MPI_Recv_init(&in[1], 1, MPI_INT, 0, 1, self, &requests[1]));
    OK(MPI_Waitany(2, requests, &index, statuses));
    CHECK(index == MPI_UNDEFINED && statuses[0].MPI_TAG == MPI_ANY_TAG && statuses[0].MPI_ERROR == MPI_SUCCESS);
    OK(MPI_Testsome(2, requests, &count, indices, statuses));
    CHECK(count == MPI_UNDEFINED);

    OK(MPI_Start(&requests[1]));
    OK(MPI_Irecv(&in[2], 1, MPI_INT, 0, 2, self, &requests[2]));
    OK(MPI_Testany(3, requests, &index, &flag, statuses));
    CHECK(!flag && index == MPI_UNDEFINED);
    OK(MPI_Send(INTS(20), 1, MPI_INT, 0, 2, self));
    OK(MPI_Testall(3, requests, &flag, statuses));
    CHECK(!flag && requests[2] != MPI_REQUEST_NULL);
    OK(MPI_Request_get_status_some(3, requests, &count, indices, statuses));
    CHECK(count == 1 && indices[0] == 2 && requests[2] != MPI_REQUEST_NULL);
    OK(MPI_Waitsome(3, requests, &count, indices, statuses));
    CHECK(count == 1 && indices[0] == 2 && statuses[0].MPI_TAG == 2 && requests[2] == MPI_REQUEST_NULL);
    OK(MPI_Send(INTS(10), 1, MPI_INT, 0, 1, self));
    OK(MPI_Waitall(3, requests, statuses));
    CHECK(in[1] == 10 && in[2] == 20 && statuses[1].MPI_TAG == 1 && statuses[2].MPI_SOURCE == MPI_ANY_SOURCE);
    OK(MPI_Request_free(&requests[1]));
    CHECK(requests[1] == MPI_REQUEST_NULL);

    /* One thread ends another's wait. */
    OK(MPI_Irecv(in, 1, MPI_INT, 0, 3, self, requests));
    copy = requests[0];
    CHECK(pthread_create(&thread, NULL, cancel, &copy) == 0);
    OK(MPI_Wait(requests, statuses));
    CHECK(pthread_join(thread, NULL) == 0);
    OK(MPI_Test_cancelled(statuses, &flag));
    CHECK(flag);

    OK(MPI_Mprobe(MPI_PROC_NULL, 0, self, &message, statuses));
    CHECK(message == MPI_MESSAGE_NO_PROC);
    OK(MPI_Mrecv(in, 1, MPI_INT, &message, statuses));
    CHECK(message == MPI_MESSAGE_NULL && statuses[0].MPI_SOURCE == MPI_PROC_NULL);
    OK(MPI_Finalize());
}
