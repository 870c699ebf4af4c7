/* A library that lets all ranks append to one scratch file, and a program that gives up on it without
 * harm to its own communication. The library has a session of its own, builds its objects without
 * blocking, and cancels them all with one call.
 *
 *     mpicc library.c -o library
 *     mpiexec -n 4 ./library
 */
#include <mpi.h>
#include <stdio.h>

#define TRY(call)                 \
    do {                          \
        int code = (call);        \
        if (code != MPI_SUCCESS)  \
            return code;          \
    } while (0)

/* The library. Each call returns an MPI error code. */

struct journal {
    enum { JOINING, BUILDING, MEETING, OPEN } stage;
    MPI_Request pending[2];
    const char *path;
    MPI_Session session;
    MPI_Comm comm;
    MPI_Win window;
    MPI_File file;
    long *count; /* Rank 0's is the number of entries. */
};

/* All ranks call it, and then journal_advance until the stage is OPEN. Neither waits. */
static int journal_start(struct journal *j, const char *path)
{
    *j = (struct journal){.stage = JOINING, .pending = {MPI_REQUEST_NULL, MPI_REQUEST_NULL}, .path = path};
    MPI_Group everyone;
    TRY(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &j->session));
    TRY(MPI_Group_from_session_pset(j->session, "mpi://WORLD", &everyone));
    TRY(MPIX_Comm_icreate_from_group(everyone, "journal", MPI_INFO_NULL, MPI_ERRORS_RETURN, &j->comm,
                                     &j->pending[0]));
    return MPI_Group_free(&everyone);
}

static int journal_advance(struct journal *j)
{
    int have_ended, mode = MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE;
    TRY(MPI_Testall(2, j->pending, &have_ended, MPI_STATUSES_IGNORE));
    if (!have_ended)
        return MPI_SUCCESS;
    if (j->stage == JOINING) {
        TRY(MPIX_Win_iallocate(sizeof(long), sizeof(long), MPI_INFO_NULL, j->comm, &j->count, &j->window,
                               &j->pending[0]));
        TRY(MPIX_File_iopen(j->comm, j->path, mode, MPI_INFO_NULL, &j->file, &j->pending[1]));
    } else if (j->stage == BUILDING) {
        TRY(MPI_Win_set_errhandler(j->window, MPI_ERRORS_RETURN));
        *j->count = 0;
        TRY(MPI_Ibarrier(j->comm, &j->pending[0]));
    }
    j->stage++;
    return MPI_SUCCESS;
}

/* Also gives the entry's place in the file. */
static int journal_append(struct journal *j, long entry, long *place)
{
    TRY(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, j->window));
    TRY(MPI_Fetch_and_op(&(long){1}, place, MPI_LONG, 0, 0, MPI_SUM, j->window));
    TRY(MPI_Win_unlock(0, j->window));
    return MPI_File_write_at(j->file, *place * sizeof entry, &entry, 1, MPI_LONG, MPI_STATUS_IGNORE);
}

/* Waits until all ranks have called it, and their entries are on the disk. */
static int journal_commit(struct journal *j)
{
    return MPI_File_sync(j->file);
}

/* Ends all that the library is doing or waiting for, in every rank, be it built or half built. */
static int journal_cancel(struct journal *j)
{
    return MPIX_Session_revoke_all(j->session);
}

/* For a journal that has been open. After a cancel, it waits for no one. */
static int journal_close(struct journal *j)
{
    TRY(MPI_File_close(&j->file));
    TRY(MPI_Win_free(&j->window));
    TRY(MPI_Comm_free(&j->comm));
    return MPI_Session_finalize(&j->session);
}

/* The program. */

int main(void)
{
    MPI_Init(NULL, NULL);
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    struct journal journal;
    TRY(journal_start(&journal, "journal.bin"));
    while (journal.stage != OPEN)
        TRY(journal_advance(&journal)); /* The program is free to compute between these calls. */

    long place, last;
    TRY(journal_append(&journal, rank, &place));
    MPI_Allreduce(&place, &last, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);

    /* Rank 0 changes its mind, while the others wait for it inside the library. */
    int class = MPI_SUCCESS, released;
    if (rank == 0)
        TRY(journal_cancel(&journal));
    else
        MPI_Error_class(journal_commit(&journal), &class);
    MPI_Allreduce(&(int){class == MPIX_ERR_REVOKED}, &released, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("the journal had %ld entries; %d ranks were released from it\n", last + 1, released);

    TRY(journal_close(&journal));
    return MPI_Finalize();
}
