/* One operation at sizes from 0 bytes up, built unchanged against every runtime that is compared.
 *
 *     mpiexec -n N sweep CASE LARGEST      prints "CASE BYTES MICROSECONDS" for each size
 *
 * A size is that of one message or block. Each step checks the last number that it received. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

enum { SAMPLES = 5, IN_FLIGHT = 64, BURST_BYTES = 4 << 20 };

static int rank, size, last, count;
static double *out, *in, serial;
static MPI_Datatype every_other;

static void mark(double *buffer, long items) {
    if (items > 0) buffer[items - 1] = serial;
}

static void expect(const double *buffer, long items, double value) {
    if (items > 0 && buffer[items - 1] != value) {
        fprintf(stderr, "rank %d got %g in place of %g\n", rank, buffer[items - 1], value);
        MPI_Abort(WORLD, 9);
    }
}

/* A step returns how many operations it stands for. */
static int there_and_back(int items, MPI_Datatype type, long span) {
    if (rank != 0 && rank != last) return 2;
    mark(out, span);
    if (rank == 0) MPI_Send(out, items, type, last, 0, WORLD);
    MPI_Recv(in, items, type, last - rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == last) MPI_Send(out, items, type, 0, 0, WORLD);
    expect(in, span, serial);
    return 2;
}

static int latency(void) { return there_and_back(count, MPI_DOUBLE, count); }
static int strided(void) { return there_and_back(1, every_other, 2L * count - 1); }

static int stream(void) {
    MPI_Request requests[IN_FLIGHT];
    int messages = IN_FLIGHT;
    while (messages > 1 && 8L * count * messages > BURST_BYTES) messages /= 2;
    if (rank == 0) {
        mark(out, (long)messages * count);
        for (long i = 0; i < messages; i++)
            MPI_Isend(out + i * count, count, MPI_DOUBLE, last, 1, WORLD, &requests[i]);
        MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
        MPI_Recv(NULL, 0, MPI_BYTE, last, 2, WORLD, MPI_STATUS_IGNORE);
    } else if (rank == last) {
        for (long i = 0; i < messages; i++)
            MPI_Irecv(in + i * count, count, MPI_DOUBLE, 0, 1, WORLD, &requests[i]);
        MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
        expect(in, (long)messages * count, serial);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 2, WORLD);
    }
    return messages;
}

/* The root goes round, so that no rank runs ahead. */
static int broadcast(void) {
    int root = (long)serial % size;
    double *buffer = rank == root ? out : in;
    if (rank == root) mark(out, count);
    MPI_Bcast(buffer, count, MPI_DOUBLE, root, WORLD);
    expect(buffer, count, serial);
    return 1;
}

static int allreduce(void) {
    mark(out, count);
    MPI_Allreduce(out, in, count, MPI_DOUBLE, MPI_SUM, WORLD);
    expect(in, count, serial * size);
    return 1;
}

static int allgather(void) {
    mark(out, count);
    MPI_Allgather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD);
    expect(in, (long)(rank == last ? 1 : size) * count, serial);
    return 1;
}

static int alltoall(void) {
    for (long to = 0; to < size; to++) mark(out + to * count, count);
    MPI_Alltoall(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD);
    expect(in, (long)(rank == last ? 1 : size) * count, serial);
    return 1;
}

/* The seconds that so many steps take on the slowest rank. */
static double batch(int (*step)(void), long repeats, long *operations) {
    MPI_Barrier(WORLD);
    double start = MPI_Wtime(), slowest;
    *operations = 0;
    for (long i = 0; i < repeats; i++) serial++, *operations += step();
    double own = MPI_Wtime() - start;
    MPI_Allreduce(&own, &slowest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return slowest;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The median over batches of at least 2 ms. */
static double microseconds(int (*step)(void)) {
    long repeats = 1, operations;
    double samples[SAMPLES];
    batch(step, 2, &operations);
    while (batch(step, repeats, &operations) < 2e-3) repeats *= 2;
    for (int i = 0; i < SAMPLES; i++) {
        double seconds = batch(step, repeats, &operations);
        samples[i] = seconds * 1e6 / operations;
    }
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    return samples[SAMPLES / 2];
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    last = size - 1;
    /* A buffer holds so many times the size. */
    struct { const char *name; int (*step)(void); int blocks; } cases[] = {
        {"latency", latency, 1},     {"strided", strided, 2},     {"stream", stream, 1},
        {"broadcast", broadcast, 1}, {"allreduce", allreduce, 1}, {"allgather", allgather, size},
        {"alltoall", alltoall, size}, {NULL, NULL, 0},
    }, *chosen = cases;
    while (argc == 3 && chosen->name && strcmp(chosen->name, argv[1])) chosen++;
    if (argc != 3 || !chosen->name || size < 2) {
        fprintf(stderr, "usage: mpiexec -n 2-or-more sweep CASE LARGEST\n");
        MPI_Abort(WORLD, 2);
    }
    long largest = atol(argv[2]), room = largest > BURST_BYTES ? largest : BURST_BYTES;
    out = malloc(room), in = malloc(room);
    for (long i = 0; i < room / 8; i++) out[i] = in[i] = 1;
    for (long bytes = 0; bytes * chosen->blocks <= largest; bytes = bytes ? 2 * bytes : 8) {
        count = bytes / 8;
        MPI_Type_vector(count, 1, 2, MPI_DOUBLE, &every_other);
        MPI_Type_commit(&every_other);
        double time = microseconds(chosen->step);
        MPI_Type_free(&every_other);
        if (rank == 0) printf("%s %ld %.4f\n", chosen->name, bytes, time), fflush(stdout);
    }
    MPI_Finalize();
    return 0;
}
