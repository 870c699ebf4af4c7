/* A window of each kind of memory, so that a case takes every route. */
#ifndef WINDOWS_H
#define WINDOWS_H

#include "check.h"

enum kind { PRIVATE, POOLED, ALLOCATED, DYNAMIC, KINDS };
enum { MOST_RANKS = 8 };

/* Displacements are in bytes, counted from start[rank]. */
struct window {
    enum kind kind;
    MPI_Win win;
    void *base;
    MPI_Aint start[MOST_RANKS];
};

static inline struct window open_window(enum kind kind, MPI_Aint bytes, MPI_Comm comm)
{
    struct window w = {.kind = kind};
    if (kind == POOLED)
        OK(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.base));
    else if (kind != ALLOCATED)
        w.base = malloc(bytes);
    if (kind == ALLOCATED) {
        OK(MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, comm, &w.base, &w.win));
    } else if (kind == DYNAMIC) {
        MPI_Aint mine;
        OK(MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &w.win));
        OK(MPI_Win_attach(w.win, w.base, bytes));
        OK(MPI_Get_address(w.base, &mine));
        OK(MPI_Allgather(&mine, 1, MPI_AINT, w.start, 1, MPI_AINT, comm));
    } else {
        OK(MPI_Win_create(w.base, bytes, 1, MPI_INFO_NULL, comm, &w.win));
    }
    OK(MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN));
    memset(w.base, 0, bytes);
    OK(MPI_Barrier(comm));
    return w;
}

static inline void close_window(struct window *w)
{
    OK(MPI_Win_free(&w->win));
    if (w->kind == POOLED)
        OK(MPI_Free_mem(w->base));
    else if (w->kind != ALLOCATED)
        free(w->base);
}

#endif
