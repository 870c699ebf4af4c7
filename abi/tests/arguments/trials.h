/* The objects and memory for the trials of wrong arguments, in a job of one rank. */
#include "../check.h"

static MPI_Comm a_Comm, graph;
static MPI_Datatype a_Datatype = MPI_INT, types[] = {MPI_INT, MPI_INT};
static MPI_Errhandler a_Errhandler = MPI_ERRORS_RETURN;
static MPI_File a_File;
static MPI_Group a_Group;
static MPI_Info a_Info;
static MPI_Message a_Message;
static MPI_Request a_Request, requests[1] = {MPI_REQUEST_NULL};
static MPI_Session a_Session;
static MPI_Win a_Win, dynamic;
static int comm_key, type_key, win_key, trials, wrong;
static long zeros[64], room[1024], exposed[8];

#define never (void (*)(void))abort
#define TRY(call, class) (prepare(#call), judge(call, class, #call))

void try_all(void);

static void prepare(const char *call)
{
    memset(room, 0, sizeof room);
    /* For a trial that crashes. */
    if (getenv("TRACE"))
        fprintf(stderr, "%s\n", call);
}

static void judge(int code, int class, const char *call)
{
    char text[MPI_MAX_ERROR_STRING];
    trials++;
    if (code != class) {
        MPI_Error_string(code, text, &(int){0});
        fprintf(stderr, "%s should give %d: %s\n", call, class, text);
        wrong = 1;
    }
}

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD;
    OK(MPI_Init(NULL, NULL));
    OK(MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
    OK(MPI_Cart_create(world, 1, INTS(1), INTS(1), 0, &a_Comm));
    OK(MPI_Graph_create(world, 1, INTS(1), INTS(0), 0, &graph));
    OK(MPI_Comm_group(world, &a_Group));
    OK(MPI_Info_create(&a_Info));
    OK(MPI_Info_set(a_Info, "external32", "a value"));
    OK(MPI_Session_init(a_Info, a_Errhandler, &a_Session));
    OK(MPI_File_open(world, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, a_Info, &a_File));
    OK(MPI_Win_create(exposed, sizeof exposed, 1, a_Info, world, &a_Win));
    OK(MPI_Win_create_dynamic(a_Info, world, &dynamic));
    OK(MPI_Win_set_errhandler(a_Win, a_Errhandler));
    OK(MPI_Win_set_errhandler(dynamic, a_Errhandler));
    OK(MPI_Win_lock_all(0, a_Win));
    OK(MPI_Send(zeros, 1, MPI_INT, 0, 0, world));
    OK(MPI_Mprobe(0, 0, world, &a_Message, MPI_STATUS_IGNORE));
    OK(MPI_Psend_init(zeros, 1, 1, MPI_INT, MPI_PROC_NULL, 0, world, a_Info, &a_Request));
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &comm_key, NULL));
    OK(MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &type_key, NULL));
    OK(MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &win_key, NULL));
    try_all();
    printf("%d trials\n", trials);
    OK(MPI_Session_finalize(&a_Session));
    OK(MPI_Finalize());
    return wrong;
}
