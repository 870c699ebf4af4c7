/* Shared helpers for the cases on files. */
#ifndef FILE_H
#define FILE_H

#include "check.h"
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define NEW (MPI_MODE_CREATE | MPI_MODE_RDWR)
#define SCRATCH (NEW | MPI_MODE_DELETE_ON_CLOSE)

/* Waits without entering MPI. */
#define UNTIL(cond) while (!(cond)) sched_yield()

/* Takes all ranks to an empty folder, so that a case can run again in the same place. */
static inline void enter_new_folder(void)
{
    char folder[] = "case-XXXXXX";
    if (rank_in(WORLD) == 0)
        CHECK(mkdtemp(folder));
    OK(MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, WORLD));
    CHECK(chdir(folder) == 0);
}

static inline MPI_File opened(MPI_Comm comm, const char *name, int amode)
{
    MPI_File file;
    OK(MPI_File_open(comm, name, amode, MPI_INFO_NULL, &file));
    return file;
}

static inline void set_hint(MPI_File file, const char *key, const char *value)
{
    MPI_Info info;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, key, value));
    OK(MPI_File_set_info(file, info));
    OK(MPI_Info_free(&info));
}

static inline void view_ints(MPI_File file, MPI_Offset disp, MPI_Datatype filetype)
{
    OK(MPI_File_set_view(file, disp, MPI_INT, filetype, "native", MPI_INFO_NULL));
}

/* One item out of every `period`. */
static inline MPI_Datatype every(int period, MPI_Datatype item)
{
    MPI_Datatype type;
    int size;
    OK(MPI_Type_size(item, &size));
    OK(MPI_Type_create_resized(item, 0, period * size, &type));
    OK(MPI_Type_commit(&type));
    return type;
}

/* -1 if there is no such file. */
static inline long long length_of(const char *name)
{
    struct stat status;
    return stat(name, &status) == 0 ? status.st_size : -1;
}

/* Reads a file without MPI, and gives how many bytes that were. */
static inline long slurp(const char *name, void *room, size_t bytes)
{
    int fd = open(name, O_RDONLY);
    CHECK(fd >= 0);
    long found = read(fd, room, bytes);
    close(fd);
    return found;
}

/* How many names in a directory start with prefix. */
static inline int entries(const char *directory, const char *prefix)
{
    DIR *list = opendir(directory);
    int count = 0;
    CHECK(list);
    for (struct dirent *entry; (entry = readdir(list));)
        count += strncmp(entry->d_name, prefix, strlen(prefix)) == 0;
    closedir(list);
    return count;
}

static inline int count_in(MPI_Status *status, MPI_Datatype type)
{
    int count = -1;
    OK(MPI_Get_count(status, type, &count));
    return count;
}

static inline MPI_Offset asked(int (*query)(MPI_File, MPI_Offset *), MPI_File file)
{
    MPI_Offset answer = -1;
    OK(query(file, &answer));
    return answer;
}

static inline void tell(int rank)
{
    OK(MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD));
}

static inline void hear(int rank)
{
    OK(MPI_Recv(NULL, 0, MPI_INT, rank, 0, WORLD, IGNORE));
}

static inline int is_pending(MPI_Request request)
{
    int done = 1;
    OK(MPI_Request_get_status(request, &done, IGNORE));
    return !done;
}

#endif
