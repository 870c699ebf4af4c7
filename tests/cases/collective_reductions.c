/* ranks: 9
 * Each reduction gives the result of combining the operands in the order of their ranks, with a
 * built-in operation and with one that does not commute. */
#include "collective.h"

static MPI_Op composition;

/* An int is the map x -> ax + b on 15-bit numbers, with a in its high bits. */
static int compose(int first, int then)
{
    unsigned a = first >> 15 | 1, b = first & 0x7fff, c = then >> 15 | 1, d = then & 0x7fff;
    return (a * c & 0x7fff) << 15 | ((b * c + d) & 0x7fff);
}

static void compose_all(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int stride = *type == MPI_INT ? 1 : 2, *first = in, *then = inout;
    for (int i = 0; i < *count * stride; i += stride)
        then[i] = compose(first[i], then[i]);
}

static int operand(int rank, int i)
{
    return (unsigned)(i * RANKS + rank + trial) * 2654435761u >> 5;
}

/* The buffers of a reduction, whose operand has `count` ints. */
typedef struct {
    MPI_Op op;
    Ints operand, result;
    void *data;
} Job;

static Job prepare(Team team, int count, int in_place)
{
    int stride = pick(3, 5) == 0 ? 2 : 1;
    Job job = {pick(3, 6) == 0 ? composition : MPI_SUM, ints(count, stride), ints(count, stride), NULL};
    job.data = in_place ? MPI_IN_PLACE : job.operand.at;
    for (int i = 0; i < count; i++)
        (in_place ? job.result : job.operand).at[i * stride] = operand(team.rank, i);
    return job;
}

/* The result starts with `count` of the combined ints of the first `ranks` ranks, from the `first`. */
static void conclude(Team team, Job job, int ranks, int first, int count)
{
    for (int i = 0; i < count; i++) {
        int total = operand(0, first + i);
        for (int r = 1; r < ranks; r++)
            total = job.op == MPI_SUM ? total + operand(r, first + i) : compose(total, operand(r, first + i));
        take(job.result, i, total);
    }
    for (int i = 0; i < job.operand.count; i++) {
        if (job.data != MPI_IN_PLACE)
            take(job.operand, i, operand(team.rank, i));
        else
            job.result.at[i * job.result.stride] = UNTOUCHED;
    }
    release(job.operand);
    release(job.result);
}

static void reduce(Team team, int count)
{
    Root root = any_root(team);
    Job job = prepare(team, count, root.is_me && any_in_place(team));
    RUN(Reduce, Ireduce, root.has_block ? job.data : NULL, root.is_me ? job.result.at : NULL, count,
        job.result.type, job.op, root.argument, team.comm);
    conclude(team, job, team.peers, 0, root.is_me ? count : 0);
}

static void allreduce(Team team, int count)
{
    Job job = prepare(team, count, any_in_place(team));
    RUN(Allreduce, Iallreduce, job.data, job.result.at, count, job.result.type, job.op, team.comm);
    conclude(team, job, team.peers, 0, count);
}

static void reduce_scatter(Team team, int count)
{
    /* Both sides of an intercommunicator share out the same total. */
    int each = count * (team.is_inter ? team.peers : 1), total = each * team.size, counts[RANKS], first = 0;
    Job job = prepare(team, total, any_in_place(team));
    RUN(Reduce_scatter_block, Ireduce_scatter_block, job.data, job.result.at, each, job.result.type, job.op,
        team.comm);
    conclude(team, job, team.peers, team.rank * each, each);

    for (int r = 0, left = total; r < team.size; left -= counts[r++]) {
        counts[r] = r == team.size - 1 ? left : each * (r % 3) / 2;
        first += r < team.rank ? counts[r] : 0;
    }
    job = prepare(team, total, any_in_place(team));
    RUN(Reduce_scatter, Ireduce_scatter, job.data, job.result.at, counts, job.result.type, job.op, team.comm);
    conclude(team, job, team.peers, first, counts[team.rank]);
}

static void scans(Team team, int count)
{
    Job job = prepare(team, count, any_in_place(team));
    RUN(Scan, Iscan, job.data, job.result.at, count, job.result.type, job.op, team.comm);
    conclude(team, job, team.rank + 1, 0, count);

    job = prepare(team, count, any_in_place(team));
    RUN(Exscan, Iexscan, job.data, job.result.at, count, job.result.type, job.op, team.comm);
    conclude(team, job, team.rank, 0, team.rank > 0 ? count : 0);
}

/* Sums that round differently in each order. */
static void same_bits(Team team, int count)
{
    double *sums = malloc(2 * count * sizeof(double)), *first = sums + count;
    for (int i = 0; i < count; i++)
        sums[i] = (team.rank % 2 ? 1e9 : -1e-3) / (1 + operand(team.rank, i));
    RUN(Allreduce, Iallreduce, MPI_IN_PLACE, sums, count, MPI_DOUBLE, MPI_SUM, team.comm);
    memcpy(first, sums, count * sizeof(double));
    OK(MPI_Bcast(first, count, MPI_DOUBLE, 0, team.comm));
    CHECK(memcmp(first, sums, count * sizeof(double)) == 0);
    free(sums);
}

int main(void)
{
    const int whole[] = {0, 1, 8, 9, 2048, 2049, 30001, 170003}, shares[] = {0, 1, 255, 256, 9001};
    const int doubles[] = {4, 500, 9001, 80001};
    start(RANKS);
    OK(MPI_Op_create(compose_all, 0, &composition));
    try_everywhere(allreduce, whole, LENGTH(whole), 1);
    try_everywhere(reduce, whole, LENGTH(whole), 1);
    try_everywhere(reduce_scatter, shares, LENGTH(shares), 1);
    try_everywhere(scans, shares, LENGTH(shares), 0);
    try_everywhere(same_bits, doubles, LENGTH(doubles), 0);
    OK(MPI_Op_free(&composition));
    return finish(0);
}
