/* ranks: 2  flags: --with-ft ulfm
 * MPI_T lists the runtime's settings and gauges, and they follow what the program does. */
#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static MPI_T_pvar_session session;

static MPI_T_pvar_handle meter(const char *name, int class)
{
    int index, count;
    MPI_T_pvar_handle handle;
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    CHECK(count == 1);
    return handle;
}

static unsigned long value_of(MPI_T_pvar_handle handle)
{
    unsigned long value = -1;
    OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static unsigned long level(const char *name)
{
    MPI_T_pvar_handle handle = meter(name, MPI_T_PVAR_CLASS_LEVEL);
    unsigned long value = value_of(handle);
    CHECK(MPI_T_pvar_start(session, handle) == MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK(MPI_T_pvar_reset(session, handle) == MPI_T_ERR_PVAR_NO_WRITE);
    OK(MPI_T_pvar_handle_free(session, &handle));
    CHECK(handle == MPI_T_PVAR_HANDLE_NULL);
    return value;
}

/* Every variable is in one category, and its name leads back to it. */
static void walk(void)
{
    int categories, cvars, pvars, found, members[64], length, class, own[2];
    char name[64];
    MPI_Datatype type;
    OK(MPI_T_category_get_num(&categories));
    OK(MPI_T_cvar_get_num(&cvars));
    OK(MPI_T_pvar_get_num(&pvars));
    CHECK(MPI_T_cvar_get_info(cvars, 0, 0, 0, 0, 0, 0, 0, 0, 0) == MPI_T_ERR_INVALID_INDEX);
    for (int category = 0; category < categories; category++) {
        OK(MPI_T_category_get_info(category, name, &(int){64}, NULL, NULL, &own[0], &own[1], NULL));
        OK(MPI_T_category_get_index(name, &found));
        CHECK(found == category);
        OK(MPI_T_category_get_cvars(category, 64, members));
        for (int i = 0; i < own[0]; i++, cvars--) {
            OK(MPI_T_cvar_get_info(members[i], name, &(int){64}, 0, &type, 0, 0, &length, 0, 0));
            OK(MPI_T_cvar_get_index(name, &found));
            CHECK(found == members[i] && type == MPI_UNSIGNED_LONG && length > 10);
        }
        OK(MPI_T_category_get_pvars(category, 64, members));
        for (int i = 0; i < own[1]; i++, pvars--) {
            OK(MPI_T_pvar_get_info(members[i], name, &(int){64}, 0, &class, 0, 0, 0, 0, 0, 0, 0, 0));
            OK(MPI_T_pvar_get_index(name, class, &found));
            CHECK(found == members[i]);
        }
    }
    CHECK(cvars == 0 && pvars == 0);
    OK(MPI_T_category_get_info(0, name, &(int){4}, 0, 0, 0, 0, 0));
    CHECK(!strcmp(name, "mes"));
    CHECK(MPI_T_cvar_get_index("absent", &found) == MPI_T_ERR_INVALID_NAME);
    CHECK(MPI_T_cvar_get_num(NULL) == MPI_T_ERR_INVALID);
    OK(MPI_T_event_get_num(&found));
    CHECK(found == 0 && MPI_T_source_get_timestamp(0, &(MPI_Count){0}) == MPI_T_ERR_INVALID_INDEX);
}

int main(void)
{
    int provided, index, count, words[100] = {0};
    unsigned long limit, value;
    MPI_T_cvar_handle setting;
    CHECK(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
    OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided));
    OK(MPI_T_finalize());
    walk();
    OK(MPI_T_pvar_session_create(&session));
    CHECK(level("objects") == 0);
    OK(MPI_T_cvar_get_index("unexpected_limit", &index));
    OK(MPI_T_cvar_handle_alloc(index, NULL, &setting, &count));
    CHECK(MPI_T_cvar_write(setting, &(unsigned long){0}) == MPI_T_ERR_INVALID);
    OK(MPI_T_cvar_read(setting, &limit));
    CHECK(limit == 64 << 20);
    OK(MPI_T_cvar_write(setting, &(unsigned long){1024}));

    int rank = start(2);
    if (rank == 1) {
        for (int i = 0; i < 4; i++) {
            MPI_Request request;
            OK(MPI_Isend(words, 100, MPI_INT, 0, i, WORLD, &request));
            OK(MPI_Request_free(&request));
        }
        kill_rank(WORLD, 1);
    }
    OK(MPI_Probe(1, 3, WORLD, IGNORE));
    CHECK(level("unexpected_messages") == 4 && level("unexpected_bytes") > 1024 && level("paused_senders") == 1);
    for (int i = 0; i < 4; i++)
        OK(MPI_Recv(words, 100, MPI_INT, 1, i, WORLD, IGNORE));
    CHECK(level("unexpected_messages") == 0 && level("paused_senders") == 0);

    MPI_Comm comm;
    void *memory;
    unsigned long objects = level("objects"), bytes = level("shared_bytes");
    OK(MPI_Comm_dup(MPI_COMM_SELF, &comm));
    OK(MPIX_Comm_revoke(comm));
    OK(MPI_Alloc_mem(1 << 20, MPI_INFO_NULL, &memory));
    CHECK(level("objects") == objects + 1 && level("revoked_objects") == 1);
    CHECK(level("shared_bytes") == bytes + (1 << 20));

    MPI_Request request;
    MPI_T_pvar_handle running = meter("deaths", MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle stopped = meter("deaths", MPI_T_PVAR_CLASS_COUNTER);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    OK(MPI_T_pvar_stop(session, stopped));
    OK(MPI_T_pvar_write(session, running, &(unsigned long){10}));
    OK(MPI_Irecv(words, 1, MPI_INT, 1, 9, WORLD, &request));
    CHECK(level("posted_receives") == 1 && level("pending_operations") == 1);
    kill_rank(WORLD, 1);
    CHECK_CLASS(MPI_Wait(&request, IGNORE), MPIX_ERR_PROC_FAILED);
    OK(MPI_T_pvar_readreset(session, running, &value));
    CHECK(value == 11 && value_of(running) == 0 && value_of(stopped) == 0);

    MPI_T_pvar_session stale = session;
    OK(MPI_T_pvar_session_free(&session));
    CHECK(MPI_T_pvar_read(stale, running, &value) == MPI_T_ERR_INVALID_SESSION);
    OK(MPI_T_finalize());
    CHECK(MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    CHECK(MPI_T_cvar_read(setting, &limit) == MPI_T_ERR_INVALID_HANDLE);
    return finish(1 << 1);
}
