/* The types of MPIR's variables, which a debugger must find in the debug information of mpiexec or of a library that it has
   loaded. mpiexec has none, so it loads this library, which is never stripped. src/os/mpir.rs has the variables themselves. */

typedef struct MPIR_PROCDESC {
    char *host_name;
    char *executable_name;
    int pid;
} MPIR_PROCDESC;

extern MPIR_PROCDESC *MPIR_proctable;
extern int MPIR_proctable_size;
extern volatile int MPIR_being_debugged;
extern volatile int MPIR_debug_state;

/* A compiler describes only the declarations that are used. */
MPIR_PROCDESC *outrigger_mpir_last_process(void) {
    return MPIR_being_debugged || MPIR_debug_state ? MPIR_proctable + MPIR_proctable_size - 1 : 0;
}
