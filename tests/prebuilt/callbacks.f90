! Uses what MPICH's Fortran library asks of the C library beyond the standard: attributes, and each kind of callback.
module callbacks
    implicit none
    include 'mpif.h'
    integer :: deleted = 0, handled = 0, cancelled = 0, freed = 0
contains
    subroutine copy(comm, key, state, old, new, flag, code)
        integer :: comm, key, code
        integer(MPI_ADDRESS_KIND) :: state, old, new
        logical :: flag
        new = old + state
        flag = .true.
        code = MPI_SUCCESS
    end
    subroutine delete(comm, key, old, state, code)
        integer :: comm, key, code
        integer(MPI_ADDRESS_KIND) :: old, state
        deleted = int(old)
        code = MPI_SUCCESS
    end
    subroutine add(in, inout, count, datatype)
        integer :: count, datatype, in(count), inout(count)
        if (datatype == MPI_INTEGER) inout = inout + in
    end
    subroutine handle(comm, code)
        integer :: comm, code
        if (comm == MPI_COMM_WORLD) handled = code
    end
    subroutine query(state, status, code)
        integer(MPI_ADDRESS_KIND) :: state
        integer :: status(MPI_STATUS_SIZE), code
        status(MPI_TAG) = int(state)
        code = MPI_SUCCESS
    end
    subroutine release(state, code)
        integer(MPI_ADDRESS_KIND) :: state
        integer :: code
        freed = int(state)
        code = MPI_SUCCESS
    end
    subroutine cancel(state, complete, code)
        integer(MPI_ADDRESS_KIND) :: state
        logical :: complete
        integer :: code
        if (.not. complete) cancelled = int(state)
        code = MPI_SUCCESS
    end
end

program main
    use callbacks
    implicit none
    integer :: code, rank, ranks, total, op, key, twin, handler, request, win, status(MPI_STATUS_SIZE), cells(5)
    integer(MPI_ADDRESS_KIND) :: state = 7, found
    logical :: flag

    call MPI_Init(code)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, code)
    call MPI_Op_create(add, .true., op, code)
    call MPI_Allreduce(rank, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD, code)
    call MPI_Op_free(op, code)
    if (ranks /= 3 .or. total /= 3) error stop 'reduction'

    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, found, flag, code)
    if (.not. flag .or. found /= huge(0)) error stop 'greatest tag'
    call MPI_Win_create(cells, 20_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, code)
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, found, flag, code)
    call MPI_Win_free(win, code)
    if (.not. flag .or. found /= 20) error stop 'size of the window'

    call MPI_Comm_create_keyval(copy, delete, key, state, code)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 100_MPI_ADDRESS_KIND, code)
    call MPI_Comm_dup(MPI_COMM_WORLD, twin, code)
    call MPI_Comm_get_attr(twin, key, found, flag, code)
    call MPI_Comm_free(twin, code)
    if (.not. flag .or. found /= 107 .or. deleted /= 107) error stop 'attribute'

    call MPI_Grequest_start(query, release, cancel, state, request, code)
    call MPI_Cancel(request, code)
    call MPI_Grequest_complete(request, code)
    call MPI_Wait(request, status, code)
    if (any([status(MPI_TAG), cancelled, freed] /= 7)) error stop 'generalized request'

    call MPI_Comm_create_errhandler(handle, handler, code)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler, code)
    call MPI_Recv(total, 1, MPI_INTEGER, ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, code)
    if (handled /= MPI_ERR_RANK .or. code /= MPI_ERR_RANK) error stop 'error handler'

    call MPI_Finalize(code)
    if (rank == 0) print '(a)', 'passed'
end
