/* ranks: 9
 * Allgather and all-to-all give each rank the right blocks, also in place, and touch nothing else. */
#include "collective.h"

static void allgather(Team team, int count, int varies)
{
    int counts[RANKS], starts[RANKS], in_place = any_in_place(team);
    for (int r = 0; r < RANKS; r++) {
        counts[r] = varies ? count * (r % 3) / 2 : count;
        starts[r] = varies ? (team.peers - 1 - r) * (count + 1) : r * count;
    }
    Ints mine = any_ints(count, team.rank), all = any_ints(team.peers * (count + 1), RANKS + team.rank);
    fill(in_place ? all : mine, in_place ? starts[team.rank] : 0, counts[team.rank], team.rank, 0);
    void *data = in_place ? MPI_IN_PLACE : mine.at;
    MPI_Datatype sent = in_place ? MPI_DATATYPE_NULL : mine.type;
    if (varies)
        RUN(Allgatherv, Iallgatherv, data, counts[team.rank], sent, all.at, counts, starts, all.type, team.comm);
    else
        RUN(Allgather, Iallgather, data, count, sent, all.at, count, all.type, team.comm);
    for (int r = 0; r < team.peers; r++)
        expect(all, starts[r], counts[r], r, 0);
    release(all);
    free(mine.at);
}

enum Kind { EQUAL, VARIED, TYPED, LARGE_COUNTS };

static void alltoall(Team team, int count, enum Kind kind)
{
    int counts[RANKS], starts[RANKS], going_at[RANKS], coming_at[RANKS], in_place = any_in_place(team);
    MPI_Datatype going_types[RANKS], coming_types[RANKS];
    MPI_Count wide_counts[RANKS];
    MPI_Aint wide_starts[RANKS];
    Ints going = any_ints(team.peers * (count + 1), team.rank), coming = any_ints(going.count, RANKS + team.rank);
    for (int r = 0; r < team.peers; r++) {
        wide_counts[r] = counts[r] = kind == EQUAL ? count : count * ((r + team.rank) % 3) / 2;
        wide_starts[r] = starts[r] = kind == EQUAL ? r * count : (team.peers - 1 - r) * (count + 1);
        going_at[r] = starts[r] * going.stride * sizeof(int);
        coming_at[r] = starts[r] * coming.stride * sizeof(int);
        going_types[r] = going.type;
        coming_types[r] = coming.type;
        fill(in_place ? coming : going, starts[r], counts[r], team.rank, r);
    }
    void *data = in_place ? MPI_IN_PLACE : going.at;
    if (kind == EQUAL)
        RUN(Alltoall, Ialltoall, data, count, going.type, coming.at, count, coming.type, team.comm);
    else if (kind == VARIED)
        RUN(Alltoallv, Ialltoallv, data, in_place ? NULL : counts, in_place ? NULL : starts, going.type, coming.at,
            counts, starts, coming.type, team.comm);
    else if (kind == TYPED)
        RUN(Alltoallw, Ialltoallw, data, counts, going_at, going_types, coming.at, counts, coming_at, coming_types,
            team.comm);
    else
        OK(MPI_Alltoallv_c(data, wide_counts, wide_starts, going.type, coming.at, wide_counts, wide_starts,
                           coming.type, team.comm));
    for (int r = 0; r < team.peers; r++)
        expect(coming, starts[r], counts[r], r, team.rank);
    release(coming);
    free(going.at);
}

static void all(Team team, int count)
{
    allgather(team, count, 0);
    allgather(team, count, 1);
    alltoall(team, count, EQUAL);
    alltoall(team, count, VARIED + pick(3, 4));
    RUN(Barrier, Ibarrier, team.comm);
}

int main(void)
{
    const int counts[] = {0, 1, 8, 9, 32, 33, 2048, 2049, 17001};
    start(RANKS);
    try_everywhere(all, counts, LENGTH(counts), 1);
    return finish(0);
}
