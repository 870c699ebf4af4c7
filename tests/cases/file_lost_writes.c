/* ranks: 2
 * A write that fails is reported once: by its request, or else by the next sync, close or finalize. */
#define _GNU_SOURCE
#include "file.h"
#include <errno.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static int data[1024], flush_fails, close_fails;

/* These two stand in for the C library's, as on a network file system that has lost a write. */
int fdatasync(int fd)
{
    return flush_fails ? (errno = EDQUOT, -1) : syscall(SYS_fdatasync, fd);
}

int close(int fd)
{
    int result = syscall(SYS_close, fd);
    return close_fails ? (errno = EDQUOT, -1) : result;
}

static void write_and_free(MPI_File file, int count)
{
    MPI_Request req;
    OK(MPI_File_iwrite_at(file, 0, data, count, MPI_INT, &req));
    OK(MPI_Request_free(&req));
}

static MPI_File full_disk(MPI_Comm comm)
{
    return opened(comm, "/dev/full", MPI_MODE_WRONLY);
}

int main(void)
{
    int rank = start(2);
    MPI_Request req;
    enter_new_folder();

    /* Only rank 1 has anything to write, and both are told. */
    MPI_File file = full_disk(WORLD);
    write_and_free(file, rank);
    CHECK_CLASS(MPI_File_sync(file), MPI_ERR_NO_SPACE);
    OK(MPI_File_sync(file));
    OK(MPI_File_iwrite_all(file, data, rank, MPI_INT, &req));
    OK(MPI_Request_free(&req));
    CHECK_CLASS(MPI_File_sync(file), MPI_ERR_NO_SPACE);
    OK(MPI_File_iwrite_shared(file, data, rank, MPI_INT, &req));
    OK(MPI_Request_free(&req));
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_NO_SPACE);

    file = full_disk(WORLD);
    OK(MPI_File_write_ordered_begin(file, data, rank, MPI_INT));
    CHECK_CLASS(MPI_File_write_ordered_end(file, data, IGNORE), MPI_ERR_NO_SPACE);
    OK(MPI_File_iwrite(file, data, 1, MPI_INT, &req));
    CHECK_CLASS(MPI_Waitall(1, &req, MPI_STATUSES_IGNORE), MPI_ERR_IN_STATUS);
    OK(MPI_File_sync(file));
    OK(MPI_File_write_all_begin(file, data, rank, MPI_INT));
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_NO_SPACE);

    /* A revoke stops a write that waits for its turn. */
    file = opened(WORLD, "data", NEW);
    if (rank == 0) {
        OK(MPIX_File_iset_size(file, 0, &req));
        write_and_free(file, 1);
        OK(MPIX_File_revoke(file));
        CHECK_CLASS(MPI_Wait(&req, IGNORE), MPIX_ERR_REVOKED);
    }
    for (int is_revoked = 0; !is_revoked;)
        OK(MPIX_File_is_revoked(file, &is_revoked));
    CHECK_CLASS(MPI_File_close(&file), rank == 0 ? MPIX_ERR_REVOKED : MPI_SUCCESS);

    /* A write that reaches the limit on a file's size is cut short. */
    struct rlimit limit;
    file = opened(WORLD, "data", NEW);
    CHECK(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, limit.rlim_max}) == 0);
    write_and_free(file, 1024);
    CHECK_CLASS(MPI_File_sync(file), MPI_ERR_IO);
    CHECK(length_of("data") == 1000 && setrlimit(RLIMIT_FSIZE, &limit) == 0);

    OK(MPI_File_write(file, data, 1, MPI_INT, IGNORE));
    flush_fails = rank;
    CHECK_CLASS(MPI_File_sync(file), MPI_ERR_QUOTA);
    flush_fails = 0;
    close_fails = rank;
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_QUOTA);
    close_fails = 0;

    /* These files are never closed. */
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://SELF", &group));
    OK(MPI_Comm_create_from_group(group, "files", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    write_and_free(full_disk(comm), 1);
    CHECK_CLASS(MPI_Session_finalize(&session), MPI_ERR_NO_SPACE);

    file = opened(WORLD, "data", NEW);
    for (int i = 1; i <= 200; i++) {
        OK(MPI_File_iwrite_at(file, sizeof data * (2 * i + rank), data, 1024, MPI_INT, &req));
        OK(MPI_Request_free(&req));
    }
    write_and_free(full_disk(WORLD), rank);
    CHECK_CLASS(MPI_Finalize(), rank ? MPI_ERR_NO_SPACE : MPI_SUCCESS);
    CHECK(length_of("data") == 402 * sizeof data);
    if (rank == 0)
        passed();
    return 0;
}
