/* ranks: 2
 * Files that may not be touched, and a file system that is read-only. It needs the rights of root, which
 * it has in a user namespace too. */
#define _GNU_SOURCE
#include "file.h"
#include <linux/capability.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#define REFUSED(name, amode, class) CHECK_CLASS(MPI_File_open(WORLD, name, amode, MPI_INFO_NULL, &file), class)

/* Only this process sees it. */
static void mount_read_only(const char *folder, const char *file)
{
    mkdir(folder, 0777);
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    CHECK(mount("none", folder, "tmpfs", 0, NULL) == 0 && close(creat(file, 0666)) == 0);
    CHECK(mount(NULL, folder, NULL, MS_REMOUNT | MS_RDONLY, NULL) == 0);
}

static void give_up_privileges(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {{0}};
    CHECK(syscall(SYS_capset, &header, none) == 0);
}

int main(void)
{
    mount_read_only("frozen", "frozen/data");
    give_up_privileges();
    int rank = start(2), word = 0;
    MPI_File file;
    MPI_Request request;
    if (rank == 0) {
        CHECK(close(creat("secret", 0)) == 0 && close(creat("readable", 0400)) == 0);
        CHECK(close(creat("writable", 0200)) == 0 && mkdir("closed", 0700) == 0);
        CHECK(close(creat("closed/data", 0600)) == 0 && chmod("closed", 0500) == 0);
    }
    OK(MPI_Barrier(WORLD));

    REFUSED("secret", MPI_MODE_RDONLY, MPI_ERR_ACCESS);
    REFUSED(rank ? "secret" : "readable", MPI_MODE_RDONLY, MPI_ERR_ACCESS);
    REFUSED("readable", MPI_MODE_WRONLY, MPI_ERR_ACCESS);
    REFUSED("writable", MPI_MODE_RDWR, MPI_ERR_ACCESS);
    REFUSED("closed/new", NEW, MPI_ERR_ACCESS);
    CHECK_CLASS(MPI_File_delete("closed/data", MPI_INFO_NULL), MPI_ERR_ACCESS);
    OK(MPIX_File_iopen(WORLD, "secret", MPI_MODE_RDWR, MPI_INFO_NULL, &file, &request));
    CHECK_CLASS(MPI_Wait(&request, IGNORE), MPI_ERR_ACCESS);

    /* Writing with holes needs no right to read, and the shared pointer none to the folder. */
    file = opened(WORLD, "writable", MPI_MODE_WRONLY);
    view_ints(file, 4 * rank, every(3, MPI_INT));
    OK(MPI_File_write_all(file, (int[]){1, 2}, 2, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    file = opened(WORLD, "closed/data", MPI_MODE_RDWR);
    OK(MPI_File_write_ordered(file, &word, 1, MPI_INT, IGNORE));
    OK(MPI_File_write_shared(file, &word, 1, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    CHECK(length_of("writable") == 20 && length_of("closed/data") == 16);

    REFUSED("frozen/new", NEW, MPI_ERR_READ_ONLY);
    REFUSED("frozen/data", MPI_MODE_RDWR, MPI_ERR_READ_ONLY);
    CHECK_CLASS(MPI_File_delete("frozen/data", MPI_INFO_NULL), MPI_ERR_READ_ONLY);
    file = opened(WORLD, "frozen/data", MPI_MODE_RDONLY);
    OK(MPI_File_read_all(file, &word, 1, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    CHECK(chmod("closed", 0700) == 0);
    return finish(0);
}
