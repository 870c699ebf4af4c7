/* ranks: 2
 * Files start with the handler of MPI_FILE_NULL, which hears of failed opens and deletes. In a call on
 * many requests each file's handler runs once, with the call's name and its first failure's index. */
#include "file.h"
#include <stdarg.h>

static struct { MPI_File file; int class, index; const char *call; } heard[4];
static int incidents;

static void note(MPI_File *file, int *code, ...)
{
    va_list rest;
    CHECK(incidents < 4);
    va_start(rest, code);
    heard[incidents].file = *file;
    heard[incidents].class = class_of(*code);
    heard[incidents].call = va_arg(rest, const char *);
    heard[incidents++].index = va_arg(rest, int);
    va_end(rest);
}

static int has_heard(int at, MPI_File file, int class, const char *call, int index)
{
    return heard[at].file == file && heard[at].class == class && !strcmp(heard[at].call, call) &&
           heard[at].index == index;
}

int main(void)
{
    int word = start(2);
    MPI_File file, full[2];
    MPI_Request req[4];
    MPI_Status statuses[4];
    MPI_Errhandler handler, found;

    OK(MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL));
    full[0] = opened(WORLD, "/dev/full", MPI_MODE_WRONLY);
    OK(MPI_File_get_errhandler(full[0], &found));
    CHECK(found == MPI_ERRORS_RETURN);
    OK(MPI_File_create_errhandler(note, &handler));
    OK(MPI_File_set_errhandler(MPI_FILE_NULL, handler));
    OK(MPI_File_set_errhandler(full[0], handler));
    full[1] = opened(WORLD, "/dev/full", MPI_MODE_WRONLY);

    MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    MPI_File_delete("absent", MPI_INFO_NULL);
    OK(MPIX_File_iopen(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file, req));
    MPI_Wait(req, IGNORE);
    OK(MPIX_File_idelete("absent", MPI_INFO_NULL, req));
    MPI_Wait(req, IGNORE);
    const char *calls[] = {"MPI_File_open", "MPI_File_delete", "MPI_Wait", "MPI_Wait"};
    CHECK(incidents == 4 && file == MPI_FILE_NULL);
    for (int i = 0; i < 4; i++)
        CHECK(has_heard(i, MPI_FILE_NULL, MPI_ERR_NO_SUCH_FILE, calls[i], -1));

    for (int i = 0; i < 4; i++)
        OK(MPI_File_iwrite(full[i < 3], &word, i > 0, MPI_INT, &req[i]));
    /* These come after the writes, which have then all ended. */
    for (int i = 0; i < 2; i++)
        asked(MPI_File_get_size, full[i]);
    incidents = 0;
    CHECK_CLASS(MPI_Waitall(4, req, statuses), MPI_ERR_IN_STATUS);
    for (int i = 0; i < 4; i++)
        CHECK_CLASS(statuses[i].MPI_ERROR, i ? MPI_ERR_NO_SPACE : MPI_SUCCESS);
    CHECK(incidents == 2 && has_heard(0, full[1], MPI_ERR_NO_SPACE, "MPI_Waitall", 1) &&
          has_heard(1, full[0], MPI_ERR_NO_SPACE, "MPI_Waitall", 3));
    for (int i = 0; i < 2; i++)
        OK(MPI_File_close(&full[i]));

    /* A close that fails tells the file's own handler: here its folder has become a plain file. */
    if (word == 0) {
        CHECK(mkdir("folder", 0700) == 0);
        MPI_File former = file = opened(MPI_COMM_SELF, "folder/data", SCRATCH);
        OK(MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL));
        CHECK(unlink("folder/data") == 0 && rmdir("folder") == 0 && creat("folder", 0600) >= 0);
        MPI_File_close(&file);
        CHECK(incidents == 3 && has_heard(2, former, MPI_ERR_BAD_FILE, "MPI_File_close", -1));
        CHECK(file == MPI_FILE_NULL && unlink("folder") == 0);
    }
    return finish(0);
}
