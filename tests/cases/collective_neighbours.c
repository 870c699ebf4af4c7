/* ranks: 9
 * The neighbourhood collectives pair the blocks rightly where a rank neighbours another twice, or
 * itself, and leave alone the blocks of neighbours beyond an edge. */
#include "collective.h"

enum { DEGREE = 6 };

/* Block i comes from sources[i], which has it as its block blocks[i]. */
static void trade(MPI_Comm comm, int count, int going, int coming, const int *sources, const int *blocks)
{
    int rank = rank_in(comm), counts[DEGREE], starts[DEGREE];
    for (int kind = 0; kind < 5; kind++) {
        Ints data = any_ints(going * count, rank), room = any_ints(coming * count, RANKS + rank);
        MPI_Aint data_at[DEGREE], room_at[DEGREE];
        MPI_Datatype data_types[DEGREE], room_types[DEGREE];
        for (int i = 0; i < DEGREE; i++) {
            counts[i] = count, starts[i] = i * count;
            data_at[i] = starts[i] * data.stride * sizeof(int), data_types[i] = data.type;
            room_at[i] = starts[i] * room.stride * sizeof(int), room_types[i] = room.type;
            if (i < going)
                fill(data, starts[i], count, rank, i);
        }
        if (kind == 0)
            RUN(Neighbor_allgather, Ineighbor_allgather, data.at, count, data.type, room.at, count, room.type, comm);
        else if (kind == 1)
            RUN(Neighbor_allgatherv, Ineighbor_allgatherv, data.at, count, data.type, room.at, counts, starts,
                room.type, comm);
        else if (kind == 2)
            RUN(Neighbor_alltoall, Ineighbor_alltoall, data.at, count, data.type, room.at, count, room.type, comm);
        else if (kind == 3)
            RUN(Neighbor_alltoallv, Ineighbor_alltoallv, data.at, counts, starts, data.type, room.at, counts,
                starts, room.type, comm);
        else
            RUN(Neighbor_alltoallw, Ineighbor_alltoallw, data.at, counts, data_at, data_types, room.at, counts,
                room_at, room_types, comm);
        for (int i = 0; i < coming; i++)
            if (sources[i] != MPI_PROC_NULL)
                expect(room, starts[i], count, sources[i], kind < 2 ? 0 : blocks[i]);
        release(room);
        free(data.at);
    }
    OK(MPI_Comm_free(&comm));
}

static void grid(Team team, int count)
{
    int dims[3] = {0}, periods[3] = {pick(2, 7), pick(3, 8) > 0, pick(3, 9) > 0}, sources[DEGREE], blocks[DEGREE];
    MPI_Comm comm;
    OK(MPI_Dims_create(team.size, 3, dims));
    OK(MPI_Cart_create(team.comm, 3, dims, periods, 0, &comm));
    for (int i = 0; i < DEGREE; i += 2) {
        OK(MPI_Cart_shift(comm, i / 2, 1, &sources[i], &sources[i + 1]));
        blocks[i] = i + 1, blocks[i + 1] = i;
    }
    trade(comm, count, DEGREE, DEGREE, sources, blocks);
}

/* A chain with each link doubled, so that its ends only send or only receive. */
static void chain(Team team, int count)
{
    int sources[] = {team.rank - 1, team.rank - 1}, destinations[] = {team.rank + 1, team.rank + 1};
    int coming = team.rank > 0 ? 2 : 0, going = team.rank < team.size - 1 ? 2 : 0, ones[] = {1, 1};
    MPI_Comm comm;
    OK(MPI_Dist_graph_create_adjacent(team.comm, coming, sources, ones, going, destinations, ones, MPI_INFO_NULL,
                                      0, &comm));
    trade(comm, count, going, coming, sources, (int[]){0, 1});
}

int main(void)
{
    const int counts[] = {0, 3, 17001};
    start(RANKS);
    try_everywhere(grid, counts, LENGTH(counts), 0);
    try_everywhere(chain, counts, LENGTH(counts), 0);
    return finish(0);
}
