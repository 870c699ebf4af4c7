/* ranks: 9
 * Broadcast, gather and scatter move the right data for any root, and touch nothing else. The two
 * ends of a message may differ in datatype, and arguments that MPI ignores may be anything. */
#include "collective.h"

static void bcast(Team team, int count)
{
    Root root = any_root(team);
    Ints buffer = any_ints(count, team.rank);
    if (root.is_me)
        fill(buffer, 0, count, root.rank, 0);
    RUN(Bcast, Ibcast, buffer.at, count, buffer.type, root.argument, team.comm);
    if (root.is_me || root.has_block)
        expect(buffer, 0, count, root.rank, 0);
    release(buffer);
}

/* Equal blocks one after another, or unequal ones in reverse order with gaps. Returns their span. */
static int lay_out(Team team, int count, int varies, int *counts, int *starts)
{
    for (int r = 0; r < RANKS; r++) {
        counts[r] = varies ? count * (r % 3) / 2 : count;
        starts[r] = varies ? (team.peers - 1 - r) * (count + 1) : r * count;
    }
    return team.peers * (count + 1);
}

static void gather(Team team, int count, int varies)
{
    Root root = any_root(team);
    int counts[RANKS], starts[RANKS], span = lay_out(team, count, varies, counts, starts);
    int in_place = root.is_me && any_in_place(team), sends = root.has_block && !in_place;
    Ints mine = any_ints(count, team.rank), all = any_ints(root.is_me ? span : 0, RANKS);
    fill(in_place ? all : mine, in_place ? starts[team.rank] : 0, counts[team.rank], team.rank, 0);

    void *data = in_place ? MPI_IN_PLACE : sends ? mine.at : NULL, *room = root.is_me ? all.at : NULL;
    MPI_Datatype sent = sends ? mine.type : MPI_DATATYPE_NULL, got = root.is_me ? all.type : MPI_DATATYPE_NULL;
    int length = sends ? counts[team.rank] : -1;
    if (varies)
        RUN(Gatherv, Igatherv, data, length, sent, room, root.is_me ? counts : NULL, root.is_me ? starts : NULL,
            got, root.argument, team.comm);
    else
        RUN(Gather, Igather, data, length, sent, room, root.is_me ? count : -1, got, root.argument, team.comm);
    for (int r = 0; root.is_me && r < team.peers; r++)
        expect(all, starts[r], counts[r], r, 0);
    release(all);
    free(mine.at);
}

static void scatter(Team team, int count, int varies)
{
    Root root = any_root(team);
    int counts[RANKS], starts[RANKS], span = lay_out(team, count, varies, counts, starts);
    int in_place = root.is_me && any_in_place(team), gets = root.has_block && !in_place;
    Ints mine = any_ints(count, team.rank), all = any_ints(root.is_me ? span : 0, RANKS);
    for (int r = 0; root.is_me && r < team.peers; r++)
        fill(all, starts[r], counts[r], 0, r);

    void *room = in_place ? MPI_IN_PLACE : gets ? mine.at : NULL, *data = root.is_me ? all.at : NULL;
    MPI_Datatype got = gets ? mine.type : MPI_DATATYPE_NULL, sent = root.is_me ? all.type : MPI_DATATYPE_NULL;
    int length = gets ? counts[team.rank] : -1;
    if (varies)
        RUN(Scatterv, Iscatterv, data, root.is_me ? counts : NULL, root.is_me ? starts : NULL, sent, room, length,
            got, root.argument, team.comm);
    else
        RUN(Scatter, Iscatter, data, root.is_me ? count : -1, sent, room, length, got, root.argument, team.comm);
    if (gets)
        expect(mine, 0, length, 0, team.rank);
    for (int r = 0; root.is_me && r < team.peers; r++)
        expect(all, starts[r], counts[r], 0, r);
    release(all);
    release(mine);
}

static void blocks(Team team, int count)
{
    for (int varies = 0; varies < 2; varies++) {
        gather(team, count, varies);
        scatter(team, count, varies);
    }
}

int main(void)
{
    const int lengths[] = {0, 1, 4000, 20001, 300007}, counts[] = {0, 1, 256, 257, 20001};
    start(RANKS);
    try_everywhere(bcast, lengths, LENGTH(lengths), 1);
    try_everywhere(blocks, counts, LENGTH(counts), 1);
    return finish(0);
}
