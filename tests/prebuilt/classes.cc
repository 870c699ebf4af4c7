// Uses what MPICH's C++ library asks of the C library beyond the standard: each kind of callback, and exceptions.
#include <mpi.h>

#include <cstdio>
#include <stdexcept>

#define CHECK(holds) ((holds) ? (void)0 : throw std::logic_error(#holds))

static int handled, deleted;

static void add(const void *in, void *inout, int count, const MPI::Datatype &type)
{
    CHECK(count == 1 && type == MPI::INT);
    *static_cast<int *>(inout) += *static_cast<const int *>(in);
}

static void on_comm(MPI::Comm &comm, int *code, ...)
{
    handled += comm.Get_size() == 3 && MPI::Get_error_class(*code) == MPI::ERR_RANK;
}

static void on_window(MPI::Win &, int *code, ...)
{
    throw *code;
}

static int copy(const MPI::Comm &, int, void *, void *in, void *out, bool &flag)
{
    *static_cast<int **>(out) = static_cast<int *>(in) + 1;
    flag = true;
    return MPI::SUCCESS;
}

static int erase(MPI::Comm &, int, void *value, void *)
{
    deleted = *static_cast<int *>(value);
    return MPI::SUCCESS;
}

template <class Call> static int class_thrown(Call call)
{
    try {
        call();
    } catch (MPI::Exception &error) {
        return error.Get_error_class();
    }
#if defined(OPEN_MPI) && !OMPI_HAVE_CXX_EXCEPTION_SUPPORT
    // Such a build stores the code in place of throwing it.
    return MPI::mpi_errno;
#else
    return MPI::SUCCESS;
#endif
}

int main()
{
    MPI::Init();
    MPI::Intracomm &world = MPI::COMM_WORLD;
    int rank = world.Get_rank(), total, values[] = {1, 2}, *found, caught = 0;
    MPI::Op op;
    op.Init(add, true);
    world.Allreduce(&rank, &total, 1, MPI::INT, op);
    op.Free();
    CHECK(total == 3);

    int key = MPI::Comm::Create_keyval(copy, erase, nullptr);
    world.Set_attr(key, values);
    MPI::Intracomm twin = world.Dup();
    CHECK(twin.Get_attr(key, &found) && *found == 2);
    twin.Set_errhandler(MPI::Comm::Create_errhandler(on_comm));
    twin.Send(values, 1, MPI::INT, 3, 0);
    twin.Free();
    CHECK(handled == 1 && deleted == 2);

    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    CHECK(world.Get_errhandler() == MPI::ERRORS_THROW_EXCEPTIONS);
    caught += class_thrown([&] { world.Send(values, 1, MPI::INT, 3, 0); }) == MPI::ERR_RANK;
    caught += class_thrown([] { MPI::DATATYPE_NULL.Get_size(); }) == MPI::ERR_TYPE;
    MPI::Win window = MPI::Win::Create(values, sizeof values, 1, MPI::INFO_NULL, world);
    window.Set_errhandler(MPI::Win::Create_errhandler(on_window));
    try {
        window.Call_errhandler(MPI::ERR_OTHER);
    } catch (int code) {
        caught += code == MPI::ERR_OTHER;
    }
    window.Free();
    CHECK(caught == 3);

    MPI::Finalize();
    if (rank == 0)
        std::puts("passed");
}
