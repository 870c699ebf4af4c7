/* ranks: 2
 * Jobs that were started apart meet at a published port or on a socket. A session revoke reaches them and
 * does not spread, and the death of one is an error like any other. */
#include "check.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

extern char **environ;

/* Starts this program alone, as a job of its own. */
static pid_t start_job(char *program, char *role)
{
    pid_t pid;
    CHECK(unsetenv("OUTRIGGER_DAEMON") == 0);
    CHECK(posix_spawn(&pid, program, NULL, NULL, (char *[]){program, role, NULL}, environ) == 0);
    return pid;
}

static int status_of(pid_t pid)
{
    int status;
    CHECK(waitpid(pid, &status, 0) == pid);
    return status;
}

static void await_revoke(MPI_Comm comm)
{
    CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
}

static int be_client(const char *role)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm server, merged, other;
    start(1);
    if (strcmp(role, "joiner") == 0) {
        OK(MPI_Comm_join(99, &server));
        CHECK(write(99, "!", 1) == 1);
        OK(MPI_Barrier(server));
        OK(MPI_Recv(NULL, 0, MPI_INT, 0, 0, server, MPI_STATUS_IGNORE));
        raise(SIGKILL);
    }
    OK(MPI_Lookup_name("a/../service", MPI_INFO_NULL, port));
    OK(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server));
    OK(MPI_Intercomm_merge(server, 1, &merged));
    /* The two clients have never met but through the server. */
    int is_first = strcmp(role, "first") == 0;
    OK(MPI_Recv(port, sizeof port, MPI_CHAR, 0, 0, merged, MPI_STATUS_IGNORE));
    if (is_first) {
        OK(MPI_Open_port(MPI_INFO_NULL, port));
        OK(MPI_Send(port, sizeof port, MPI_CHAR, 0, 0, merged));
        OK(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other));
    } else {
        OK(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other));
    }
    OK(MPI_Send(NULL, 0, MPI_INT, 0, 1, merged));
    await_revoke(server);
    await_revoke(merged);
    CHECK(sum_over(other, 7 + is_first) == 8 - is_first);
    OK(MPI_Comm_disconnect(&other));
    return MPI_Finalize();
}

static void serve_two_clients(char *program)
{
    char port[MPI_MAX_PORT_NAME], theirs[MPI_MAX_PORT_NAME] = "";
    MPI_Session session;
    MPI_Group group;
    MPI_Comm self, clients[2], merged[2];
    pid_t pids[2];
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://SELF", &group));
    OK(MPI_Comm_create_from_group(group, "server", MPI_INFO_NULL, MPI_ERRORS_RETURN, &self));
    OK(MPI_Open_port(MPI_INFO_NULL, port));
    CHECK_CLASS(MPI_Lookup_name("a/../service", MPI_INFO_NULL, theirs), MPI_ERR_NAME);
    OK(MPI_Publish_name("a/../service", MPI_INFO_NULL, port));
    for (int client = 0; client < 2; client++) {
        pids[client] = start_job(program, client ? "second" : "first");
        OK(MPI_Comm_accept(port, MPI_INFO_NULL, 0, self, &clients[client]));
        OK(MPI_Intercomm_merge(clients[client], 0, &merged[client]));
        OK(MPI_Send(theirs, sizeof theirs, MPI_CHAR, 1, 0, merged[client]));
        if (client == 0)
            OK(MPI_Recv(theirs, sizeof theirs, MPI_CHAR, 1, 0, merged[0], MPI_STATUS_IGNORE));
    }
    OK(MPI_Unpublish_name("a/../service", MPI_INFO_NULL, port));
    CHECK_CLASS(MPI_Unpublish_name("a/../service", MPI_INFO_NULL, port), MPI_ERR_SERVICE);
    OK(MPI_Close_port(port));
    for (int client = 0; client < 2; client++)
        OK(MPI_Recv(NULL, 0, MPI_INT, 1, 1, merged[client], MPI_STATUS_IGNORE));
    OK(MPIX_Session_revoke_all(session));
    for (int client = 0; client < 2; client++) {
        OK(MPI_Comm_free(&clients[client]));
        OK(MPI_Comm_free(&merged[client]));
    }
    CHECK(status_of(pids[0]) == 0 && status_of(pids[1]) == 0);
    OK(MPI_Comm_free(&self));
    OK(MPI_Session_finalize(&session));
}

static void outlive_a_joined_job(char *program)
{
    int ends[2];
    char byte;
    MPI_Comm joined;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && dup2(ends[1], 99) == 99);
    pid_t pid = start_job(program, "joiner");
    OK(MPI_Comm_join(ends[0], &joined));
    CHECK(read(ends[0], &byte, 1) == 1 && byte == '!');
    OK(MPI_Barrier(joined));
    MPI_Send(NULL, 0, MPI_INT, 0, 0, joined);
    CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 0, 0, joined, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK(WIFSIGNALED(status_of(pid)));
    OK(MPI_Comm_disconnect(&joined));
}

int main(int argc, char **argv)
{
    CHECK(setenv("OUTRIGGER_NAMES", "names", 1) == 0);
    if (argc > 1)
        return be_client(argv[1]);
    int rank = start(2), remote;
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter, doomed;

    if (rank == 0)
        OK(MPI_Open_port(MPI_INFO_NULL, port));
    OK(MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD));
    OK((rank ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter));
    OK(MPI_Comm_remote_size(inter, &remote));
    CHECK(remote == 1 && sum_over(inter, rank) == 1 - rank);
    OK(MPI_Comm_disconnect(&inter));

    OK(MPI_Comm_dup(MPI_COMM_WORLD, &doomed));
    if (rank == 1)
        OK(MPIX_Comm_revoke(doomed));
    CHECK_CLASS(MPI_Comm_accept(port, MPI_INFO_NULL, 0, doomed, &inter), MPIX_ERR_REVOKED);
    if (rank == 0)
        OK(MPI_Close_port(port));
    CHECK_CLASS(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_connect(port, MPI_INFO_NULL, 1, MPI_COMM_WORLD, &inter), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_connect("nonsense", MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Close_port(port), MPI_ERR_PORT);

    if (rank == 1) {
        serve_two_clients(argv[0]);
        outlive_a_joined_job(argv[0]);
    }
    CHECK(sum_over(MPI_COMM_WORLD, 1) == 2);
    return finish(0);
}
