/* ranks: 4
 * Groups, communicators and topologies give back what they were made from. */
#include "check.h"

#define WORLD MPI_COMM_WORLD
#define INTS(...) ((int[]){__VA_ARGS__})
#define SAME(array, ...) CHECK(!memcmp(array, INTS(__VA_ARGS__), sizeof INTS(__VA_ARGS__)))

static int rank;

static void groups(void)
{
    MPI_Group all, even, low, zero, odd, remote;
    MPI_Comm comm, inter;
    int result, length, value, keyval, *found;
    char name[MPI_MAX_OBJECT_NAME];
    OK(MPI_Comm_group(WORLD, &all));
    OK(MPI_Group_range_incl(all, 1, (int[][3]){{2, 0, -2}}, &even));
    OK(MPI_Group_incl(all, 2, INTS(0, 1), &low));
    OK(MPI_Group_intersection(even, low, &zero));
    OK(MPI_Group_translate_ranks(zero, 1, INTS(0), even, &result));
    CHECK(result == 1);
    OK(MPI_Group_difference(all, even, &odd));
    OK(MPI_Comm_create(WORLD, even, &comm));
    CHECK(rank % 2 ? comm == MPI_COMM_NULL : rank_in(comm) == 1 - rank / 2);

    OK(MPI_Intercomm_create_from_groups(rank % 2 ? odd : even, 0, rank % 2 ? even : odd, 0, "sides", MPI_INFO_NULL,
                                        MPI_ERRORS_RETURN, &inter));
    OK(MPI_Comm_remote_group(inter, &remote));
    OK(MPI_Group_compare(remote, even, &result));
    CHECK(result == (rank % 2 ? MPI_IDENT : MPI_UNEQUAL) && sum_over(inter, rank) == (rank % 2 ? 2 : 4));
    OK(MPI_Intercomm_merge(inter, rank % 2, &comm));
    OK(MPI_Comm_compare(comm, WORLD, &result));
    CHECK(result == MPI_SIMILAR && MPI_Comm_fromint(MPI_Comm_toint(comm)) == comm);
    OK(MPI_Comm_set_name(comm, "merged"));
    OK(MPI_Comm_get_name(comm, name, &length));
    CHECK(length == 6 && !strcmp(name, "merged"));

    OK(MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, &keyval, NULL));
    OK(MPI_Attr_put(comm, keyval, &value));
    OK(MPI_Comm_dup(comm, &inter));
    OK(MPI_Attr_delete(comm, keyval));
    OK(MPI_Attr_get(inter, keyval, &found, &result));
    CHECK(result && found == &value);
    OK(MPI_Keyval_free(&keyval));
}

static void grids(void)
{
    MPI_Comm grid, row;
    int dims[2] = {0}, periods[2], coords[2], found, to;
    OK(MPI_Dims_create(4, 2, dims));
    OK(MPI_Cart_create(WORLD, 2, dims, INTS(0, 1), 0, &grid));
    OK(MPI_Topo_test(grid, &found));
    CHECK(found == MPI_CART);
    OK(MPI_Cart_get(grid, 2, dims, periods, coords));
    SAME(dims, 2, 2);
    SAME(periods, 0, 1);
    SAME(coords, rank / 2, rank % 2);
    OK(MPI_Cart_rank(grid, INTS(1, -1), &found));
    OK(MPI_Cart_coords(grid, found, 2, coords));
    SAME(coords, 1, 1);
    OK(MPI_Cart_shift(grid, 0, 1, &found, &to));
    CHECK(rank < 2 ? found == MPI_PROC_NULL && to == rank + 2 : found == rank - 2 && to == MPI_PROC_NULL);
    OK(MPI_Cart_sub(grid, INTS(0, 1), &row));
    CHECK(sum_over(row, rank) == (rank < 2 ? 1 : 5));
    OK(MPI_Cart_map(WORLD, 1, INTS(3), INTS(0), &found));
    CHECK(found == (rank < 3 ? rank : MPI_UNDEFINED));
}

static void graphs(void)
{
    MPI_Comm graph;
    int index[4], edges[6], in, out, is_weighted, weights[2];
    OK(MPI_Graph_create(WORLD, 4, INTS(3, 4, 5, 6), INTS(1, 2, 3, 0, 0, 0), 0, &graph));
    OK(MPI_Graphdims_get(graph, &in, &out));
    CHECK(in == 4 && out == 6);
    OK(MPI_Graph_get(graph, 4, 6, index, edges));
    SAME(index, 3, 4, 5, 6);
    SAME(edges, 1, 2, 3, 0, 0, 0);
    OK(MPI_Graph_neighbors_count(graph, rank, &in));
    OK(MPI_Graph_map(WORLD, 2, INTS(1, 2), INTS(1, 0), &out));
    CHECK(in == (rank ? 1 : 3) && out == (rank < 2 ? rank : MPI_UNDEFINED));

    /* Each rank names an edge of the ring that is not its own. */
    for (int weighted = 0; weighted < 2; weighted++) {
        int from = (rank + 1) % 4;
        OK(MPI_Dist_graph_create(WORLD, 1, &from, INTS(1), INTS((from + 1) % 4),
                                 weighted ? INTS(10 + from) : MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph));
        OK(MPI_Dist_graph_neighbors_count(graph, &in, &out, &is_weighted));
        CHECK(in == 1 && out == 1 && is_weighted == weighted);
        OK(MPI_Dist_graph_neighbors(graph, 1, &in, &weights[0], 1, &out, &weights[1]));
        CHECK(in == (rank + 3) % 4 && out == from);
    }
    SAME(weights, 10 + in, 10 + rank);
}

int main(void)
{
    rank = start(4);
    groups();
    grids();
    graphs();
    return finish(0);
}
