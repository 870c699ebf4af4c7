/* Sets a control variable of MPI_T. */
#ifndef CONTROL_H
#define CONTROL_H

#include "check.h"

static inline void set_control(const char *name, unsigned long value)
{
    MPI_T_cvar_handle handle;
    int provided, index, count;
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    OK(MPI_T_cvar_get_index(name, &index));
    OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    OK(MPI_T_cvar_write(handle, &value));
    OK(MPI_T_finalize());
}

#endif
