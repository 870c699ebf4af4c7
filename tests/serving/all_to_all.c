/* All ranks talk to all, and `outrigger status` must then find at most 2 MiB of shared memory for each. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 4096, LIMIT = 2 << 20 };

static int rank, size;

/* Sends so many messages to each of the next `peers` ranks. */
static void talk(int peers, int times, int bytes) {
    char *data = memset(malloc(bytes), rank, bytes), *room = malloc(bytes);
    MPI_Request *sends = malloc(peers * times * sizeof *sends);
    for (int i = 0; i < peers * times; i++)
        MPI_Isend(data, bytes, MPI_CHAR, (rank + 1 + i / times) % size, 0, MPI_COMM_WORLD, &sends[i]);
    for (int i = 0; i < peers * times; i++) {
        int from = (rank + size - 1 - i / times) % size;
        MPI_Recv(room, bytes, MPI_CHAR, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (room[0] != (char)from || room[bytes - 1] != (char)from) MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_Waitall(peers * times, sends, MPI_STATUSES_IGNORE);
    free(sends), free(room), free(data);
}

/* A look gives up on a daemon after 3 s, and this one may wait longer for a core. */
static long shared_bytes(void) {
    FILE *status = popen("outrigger status --prometheus --watch", "r");
    char line[256];
    long bytes = 0;
    while (status && !bytes && fgets(line, sizeof line, status))
        sscanf(line, "outrigger_shared_memory_bytes%*s %ld", &bytes);
    if (!bytes) MPI_Abort(MPI_COMM_WORLD, 3);
    pclose(status);
    return bytes;
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    talk(size - 1, 4, 950); /* fills the ring of each pair */
    talk(1, 1, 512 << 10);  /* fills all bulk slots */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        long each = shared_bytes() / size;
        printf("%d ranks have %ld KiB of shared memory each\n", size, each >> 10);
        if (each < (long)size * PAGE || each > LIMIT) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
