/* ranks: 4
 * On Lustre a new file gets the striping that the hints ask for. In every form of collective access, each stripe is
 * moved whole by one aggregator, which keeps to its servers. The functions here stand in for the C library's. */
#define _GNU_SOURCE
#include "file.h"
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

enum { RANKS = 4, STRIPE = 64 << 10, STRIPES = 6, WORDS = STRIPES * STRIPE / RANKS / 4 };
enum { BLOCKING, NONBLOCKING, SPLIT, MIXED, ORDERED, FORMS };

static struct layout {
    uint32_t magic, pattern;
    uint64_t object[2];
    uint32_t size;
    uint16_t count, first;
} layout;
static int rank, refuses_layout, disk_fails, accesses[STRIPES], partial, words[WORDS], back[2 * WORDS];

int fstatfs(int fd, struct statfs *status)
{
    int result = syscall(SYS_fstatfs, fd, status);
    status->f_type = 0x0bd00bd0;
    return result;
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (request != 0x4008669a)
        return syscall(SYS_ioctl, fd, request, argument);
    if (refuses_layout)
        return errno = EINVAL, -1;
    layout = *(struct layout *)argument;
    return 0;
}

ssize_t fgetxattr(int fd, const char *name, void *value, size_t room)
{
    CHECK(!strcmp(name, "lustre.lov"));
    memcpy(value, &layout, sizeof layout);
    return sizeof layout;
}

static ssize_t counted(long call, int fd, const void *data, size_t bytes, off64_t offset)
{
    if (offset / STRIPE < STRIPES)
        accesses[offset / STRIPE]++, partial += offset % STRIPE || bytes != STRIPE;
    return disk_fails ? (errno = EDQUOT, -1) : syscall(call, fd, data, bytes, offset);
}

ssize_t pwrite64(int fd, const void *data, size_t bytes, off64_t offset)
{
    return counted(SYS_pwrite64, fd, data, bytes, offset);
}

ssize_t pread64(int fd, void *room, size_t bytes, off64_t offset)
{
    return counted(SYS_pread64, fd, room, bytes, offset);
}

static void forget_accesses(void)
{
    memset(accesses, partial = 0, sizeof accesses);
}

/* The first `stripes` have been moved once. With two servers the aggregators are ranks 0 and 2, on one node or two. */
static void check_accesses(int stripes)
{
    CHECK(!partial);
    for (int i = 0; i < STRIPES; i++)
        CHECK(accesses[i] == (i < stripes && rank == i % 2 * 2));
    forget_accesses();
}

static int has(MPI_File file, const char *key, const char *value)
{
    MPI_Info info;
    OK(MPI_File_get_info(file, &info));
    int found = info_has(info, key, value);
    OK(MPI_Info_free(&info));
    return found;
}

#define ACCESS(verb, form, data, count, type) do { \
        MPI_Request req; \
        if (form == ORDERED) \
            OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET) || MPI_File_##verb##_ordered(file, data, count, type, &status)); \
        else if (form == SPLIT) \
            OK(MPI_File_##verb##_at_all_begin(file, 0, data, count, type) || MPI_File_##verb##_at_all_end(file, data, &status)); \
        else if (form == NONBLOCKING || (form == MIXED && rank < 2)) \
            OK(MPI_File_i##verb##_at_all(file, 0, data, count, type, &req) || MPI_Wait(&req, &status)); \
        else \
            OK(MPI_File_##verb##_at_all(file, 0, data, count, type, &status)); \
    } while (0)

static void fill(int seed)
{
    for (int i = 0; i < WORDS; i++)
        words[i] = seed + RANKS * i + rank;
}

static void every_form(MPI_File file)
{
    static int image[RANKS * WORDS];
    MPI_Status status;
    for (int form = 0; form < FORMS; form++) {
        /* In rank order, each has half a stripe. */
        int count = form == ORDERED ? STRIPE / 8 : WORDS, stripes = form == ORDERED ? 2 : STRIPES, step = 1 + form % 2;
        view_ints(file, form == ORDERED ? 0 : 4 * rank, every(form == ORDERED ? 1 : RANKS, MPI_INT));
        fill(form);
        ACCESS(write, form, words, count, MPI_INT);
        CHECK(count_in(&status, MPI_INT) == count);
        check_accesses(stripes);
        CHECK(slurp("data", image, sizeof image) == sizeof image);
        for (int i = 0; i < count; i++)
            CHECK(image[form == ORDERED ? rank * count + i : RANKS * i + rank] == words[i]);
        ACCESS(read, form, back, count, every(step, MPI_INT));
        CHECK(count_in(&status, MPI_INT) == count);
        check_accesses(stripes);
        for (int i = 0; i < count; i++)
            CHECK(back[step * i] == words[i]);
    }
}

/* An aggregator reads what it has written, and goes on, before any other member has called. */
static void without_the_others(MPI_File file)
{
    MPI_Request req[2];
    view_ints(file, 4 * rank, every(RANKS, MPI_INT));
    fill(100);
    if (rank > 0)
        hear(0);
    for (int half = 0; half < 2; half++)
        OK(MPI_File_iwrite_all(file, &words[half * WORDS / 2], WORDS / 2, MPI_INT, &req[half]));
    if (rank == 0) {
        OK(MPI_File_read_at(file, 0, back, WORDS, MPI_INT, IGNORE));
        CHECK(!memcmp(back, words, sizeof words) && is_pending(req[0]));
        for (int other = 1; other < RANKS; other++)
            tell(other);
    }
    OK(MPI_File_sync(file));
    OK(MPI_Waitall(2, req, MPI_STATUSES_IGNORE));
    OK(MPI_File_read_at_all(file, 0, back, WORDS, MPI_INT, IGNORE));
    CHECK(!memcmp(back, words, sizeof words));
}

int main(void)
{
    rank = start(RANKS);
    enter_new_folder();
    MPI_Info info;
    MPI_File file;
    MPI_Request req;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "striping_unit", "60000"));
    OK(MPI_Info_set(info, "striping_factor", "2"));
    OK(MPI_Info_set(info, "cb_nodes", "3"));
    OK(MPI_Info_set(info, "cb_buffer_size", "140000"));
    OK(MPI_File_open(WORLD, "data", SCRATCH | MPI_MODE_EXCL, info, &file));
    CHECK(rank || (layout.magic == 0x0bd10bd0 && layout.size == STRIPE && layout.count == 2 && layout.first == 0xffff));
    CHECK(has(file, "striping_unit", "65536") && has(file, "striping_factor", "2"));
    every_form(file);
    without_the_others(file);

    /* All hear of an aggregator's failure, even without a request. */
    disk_fails = rank == 2;
    CHECK_CLASS(MPI_File_read_at_all(file, 0, back, WORDS, MPI_INT, IGNORE), MPI_ERR_QUOTA);
    CHECK_CLASS(MPI_File_write_at_all(file, 0, words, WORDS, MPI_INT, IGNORE), MPI_ERR_QUOTA);
    OK(MPI_File_iwrite_at_all(file, 0, words, WORDS, MPI_INT, &req));
    OK(MPI_Request_free(&req));
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_QUOTA);
    disk_fails = 0;

    /* A layout that Lustre refuses is only a hint. This file is never closed, and its write never waited for. */
    refuses_layout = 1, layout.count = 1;
    OK(MPI_File_open(WORLD, "data", NEW | MPI_MODE_EXCL, info, &file));
    CHECK(has(file, "striping_factor", "1"));
    view_ints(file, 4 * rank, every(RANKS, MPI_INT));
    OK(MPI_File_iwrite_all(file, words, WORDS, MPI_INT, &req));
    OK(MPI_Request_free(&req));
    OK(MPI_Finalize());
    CHECK(slurp("data", back, sizeof back) == sizeof back && length_of("data") == STRIPES * STRIPE);
    for (int i = 0; i < 2 * WORDS; i++)
        CHECK(back[i] == 100 + i);
    if (rank == 0)
        passed();
    return 0;
}
