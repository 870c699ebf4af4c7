/* What the cases on direct lanes share. They need TCP between the nodes, and a node for each rank. */
#ifndef LANES_H
#define LANES_H

#define _GNU_SOURCE
#include "check.h"
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { KIB = 1 << 10, MIB = 1 << 20, HEAD = 256 * KIB, MOST_FILES = 1024 };

static inline int is_a_lane(int file)
{
    int protocol = 0;
    socklen_t length = sizeof protocol;
    return getsockopt(file, SOL_SOCKET, SO_PROTOCOL, &protocol, &length) == 0 && protocol == IPPROTO_TCP;
}

/* How many this rank has. */
static inline int lanes(void)
{
    int count = 0;
    for (int file = 3; file < MOST_FILES; file++)
        count += is_a_lane(file);
    return count;
}

/* Trades messages with `peer` until both have a lane, and then enough that both have switched to it. */
static inline void open_lane(int peer)
{
    for (int rounds = 0; rounds < 4;) {
        int ours = lanes() > 0, theirs;
        OK(MPI_Sendrecv(&ours, 1, MPI_INT, peer, 99, &theirs, 1, MPI_INT, peer, 99, WORLD, IGNORE));
        rounds += ours && theirs;
    }
}

static inline char byte_at(size_t place, int seed) { return (char)(place * 7 + place / 251 + (size_t)seed); }

static inline char *filled(char *bytes, size_t count, int seed)
{
    for (size_t place = 0; place < count; place++)
        bytes[place] = byte_at(place, seed);
    return bytes;
}

static inline int holds(const char *bytes, size_t count, int seed)
{
    for (size_t place = 0; place < count; place++)
        if (bytes[place] != byte_at(place, seed))
            return 0;
    return 1;
}

/* Ranks tell each other things by folders, and so without MPI. */
static inline void give_cue(const char *name) { CHECK(mkdir(name, 0700) == 0); }

/* It takes the cue away, since the next run may be in the same folder. */
static inline void await_cue(const char *name)
{
    while (rmdir(name) != 0)
        nap_ms(1);
}

static inline void await_stop(int pid)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    while (state != 'T') {
        FILE *stat = fopen(path, "r");
        CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1);
        fclose(stat);
    }
}

#endif
