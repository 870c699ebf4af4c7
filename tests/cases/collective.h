/* What the cases on collectives share: communicators of every shape, the forms of a call, and
 * buffers of ints that are dense or strided. */
#ifndef COLLECTIVE_H
#define COLLECTIVE_H

#include "check.h"

/* One more rank than the algorithms for few ranks take. */
enum { RANKS = 9, UNTOUCHED = -7 };

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* Counts the trials on a communicator alike in all its ranks, and so picks each one's variant. */
static unsigned trial;

static inline unsigned pick(unsigned choices, unsigned salt)
{
    unsigned bits = (trial * 31 + salt) * 2654435761u;
    return ((bits ^ bits >> 15) * 2246822519u >> 16) % choices;
}

/* Runs a collective in its blocking, nonblocking or persistent form, by turns. */
#define RUN(Name, Iname, ...)                                            \
    do {                                                                 \
        MPI_Request request_;                                            \
        if (trial % 3 == 0) {                                            \
            OK(MPI_##Name(__VA_ARGS__));                                 \
        } else if (trial % 3 == 1) {                                     \
            OK(MPI_##Iname(__VA_ARGS__, &request_));                     \
            OK(MPI_Wait(&request_, MPI_STATUS_IGNORE));                  \
        } else {                                                         \
            OK(MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request_)); \
            OK(MPI_Start(&request_));                                    \
            OK(MPI_Wait(&request_, MPI_STATUS_IGNORE));                  \
            OK(MPI_Request_free(&request_));                             \
        }                                                                \
    } while (0)

/* A communicator as one of its ranks sees it. The peers are the other side, if there is one. */
typedef struct {
    MPI_Comm comm;
    int rank, size, peers, is_inter;
} Team;

/* Ints that lie `stride` apart, with a last one that nothing may touch. */
typedef struct {
    int *at, count, stride;
    MPI_Datatype type;
} Ints;

static inline Ints ints(int count, int stride)
{
    static MPI_Datatype spaced = MPI_DATATYPE_NULL;
    if (spaced == MPI_DATATYPE_NULL) {
        OK(MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced));
        OK(MPI_Type_commit(&spaced));
    }
    Ints new = {malloc((count * stride + 1) * sizeof(int)), count, stride, stride == 1 ? MPI_INT : spaced};
    CHECK(new.at != NULL);
    for (int i = 0; i <= count * stride; i++)
        new.at[i] = UNTOUCHED;
    return new;
}

/* Dense or strided, as the trial and the salt have it. */
static inline Ints any_ints(int count, int salt)
{
    return ints(count, 1 + pick(2, 100 + salt));
}

/* The i-th int of the block that one rank has for another. */
static inline int item(int from, int to, int i)
{
    return i * 128 + from * 11 + to + trial % 5;
}

static inline void fill(Ints buffer, int first, int count, int from, int to)
{
    for (int i = 0; i < count; i++)
        buffer.at[(first + i) * buffer.stride] = item(from, to, i);
}

/* Checks one int and wipes it. */
static inline void take(Ints buffer, int index, int value)
{
    CHECK(buffer.at[index * buffer.stride] == value);
    buffer.at[index * buffer.stride] = UNTOUCHED;
}

static inline void expect(Ints buffer, int first, int count, int from, int to)
{
    for (int i = 0; i < count; i++)
        take(buffer, first + i, item(from, to, i));
}

/* Frees a buffer, in which nothing but what was taken may have been written. */
static inline void release(Ints buffer)
{
    for (int i = 0; i <= buffer.count * buffer.stride; i++)
        CHECK(buffer.at[i] == UNTOUCHED);
    free(buffer.at);
}

/* The root of a trial: its rank in its group, and what this rank is to it and passes for it. */
typedef struct {
    int rank, argument, is_me, has_block;
} Root;

static inline Root any_root(Team team)
{
    if (!team.is_inter) {
        int root = pick(team.size, 1);
        return (Root){root, root, root == team.rank, 1};
    }
    /* The sides differ in size. */
    if ((team.size < team.peers) == pick(2, 2)) {
        int root = pick(team.peers, 1);
        return (Root){root, root, 0, 1};
    }
    int root = pick(team.size, 1);
    return (Root){root, root == team.rank ? MPI_ROOT : MPI_PROC_NULL, root == team.rank, 0};
}

static inline int any_in_place(Team team)
{
    return !team.is_inter && pick(2, 3);
}

typedef void Trial(Team team, int count);

static inline void try_on(MPI_Comm comm, Trial *run, const int *counts, int number)
{
    Team team = {comm, rank_in(comm), size_of(comm), size_of(comm), 0};
    OK(MPI_Comm_test_inter(comm, &team.is_inter));
    if (team.is_inter)
        OK(MPI_Comm_remote_size(comm, &team.peers));
    trial = 1000 * (team.size + team.peers);
    for (int i = 0; i < number; i++)
        for (int repeat = counts[i] > 5000 ? 3 : 6; repeat > 0; repeat--, trial++)
            run(team, counts[i]);
    OK(MPI_Comm_free(&comm));
}

/* Runs trials with each count: on communicators of each size, on one whose ranks are not in the
 * order of their nodes, and on intercommunicators. */
static inline void try_everywhere(Trial *run, const int *counts, int number, int with_inter)
{
    int rank = rank_in(MPI_COMM_WORLD);
    MPI_Comm comm, side;
    for (int cut = 0; cut <= RANKS / 2; cut++) {
        OK(MPI_Comm_split(MPI_COMM_WORLD, rank < cut, rank, &side));
        if (with_inter && cut % 3 == 1) {
            OK(MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, rank < cut ? cut : 0, 0, &comm));
            try_on(comm, run, counts, number);
        }
        try_on(side, run, counts, number);
    }
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 3 == 1, rank * 4 % RANKS, &comm));
    try_on(comm, run, counts, number);
}

#endif
