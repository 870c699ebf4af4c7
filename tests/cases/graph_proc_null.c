/* ranks: 3
 * The ends of a chain name MPI_PROC_NULL as a neighbour, in each kind of graph. Its blocks are left alone. */
#include "check.h"

enum { NONE = MPI_PROC_NULL };
static int rank, sides[2];

static void exchange(MPI_Comm chain, const int *sources)
{
    int got[2] = {-9, -9};
    OK(MPI_Neighbor_allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, chain));
    for (int i = 0; i < 2; i++)
        CHECK(got[i] == (sources[i] == NONE ? -9 : sources[i]));
    OK(MPI_Neighbor_alltoall((int[]){10 * rank, 10 * rank + 1}, 1, MPI_INT, got, 1, MPI_INT, chain));
    for (int i = 0; i < 2; i++)
        CHECK(got[i] == (sources[i] == NONE ? -9 : 10 * sources[i] + (sources[i] < rank)));
    OK(MPI_Comm_free(&chain));
}

static void distributed(MPI_Comm chain)
{
    int ins, outs, weighted, sources[2], destinations[2];
    OK(MPI_Dist_graph_neighbors_count(chain, &ins, &outs, &weighted));
    CHECK(ins == 2 && outs == 2 && !weighted);
    OK(MPI_Dist_graph_neighbors(chain, 2, sources, MPI_UNWEIGHTED, 2, destinations, MPI_UNWEIGHTED));
    CHECK(destinations[0] == sides[0] && destinations[1] == sides[1]);
    CHECK(sources[0] + sources[1] == sides[0] + sides[1]);
    exchange(chain, sources);
}

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD, chain;
    int found[2], edges[] = {NONE, 1, 0, 2, 1, NONE};
    rank = start(3);
    memcpy(sides, edges + 2 * rank, sizeof sides);

    OK(MPI_Graph_create(world, 3, (int[]){2, 4, 6}, edges, 0, &chain));
    OK(MPI_Graph_neighbors(chain, rank, 2, found));
    CHECK(found[0] == sides[0] && found[1] == sides[1]);
    exchange(chain, sides);

    OK(MPI_Dist_graph_create_adjacent(world, 2, sides, MPI_UNWEIGHTED, 2, sides, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &chain));
    distributed(chain);

    /* Each end also gives the edge that comes to it from nowhere. */
    OK(MPI_Dist_graph_create(world, rank == 1 ? 1 : 2, (int[]){rank, NONE}, (int[]){2, 1},
                             (int[]){sides[0], sides[1], rank}, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &chain));
    distributed(chain);

    CHECK_CLASS(MPI_Graph_create(world, 1, (int[]){1}, (int[]){MPI_ANY_SOURCE}, 0, &chain), MPI_ERR_RANK);
    return finish(0);
}
