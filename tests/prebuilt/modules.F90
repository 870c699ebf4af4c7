! Uses the variables that stand for MPI_IN_PLACE and its kin, and shares attributes with C. It takes the module
! mpi, or with -DF08 the module mpi_f08.
#ifdef F08
#define MODULE mpi_f08
#define HANDLE(kind) type(kind)
#define NUMBER(handle) handle%MPI_VAL
#else
#define MODULE mpi
#define HANDLE(kind) integer
#define NUMBER(handle) handle
#endif

program main
    use MODULE
    use iso_c_binding
    implicit none
    interface
        integer(c_int) function get_in_c(comm, key, address, flag) bind(c, name='MPI_Comm_get_attr')
            import
            integer(c_int), value :: comm, key
            type(c_ptr) :: address
            integer(c_int) :: flag
        end
    end interface
    HANDLE(MPI_Comm) :: ring, twin
    HANDLE(MPI_Datatype) :: absolute
    HANDLE(MPI_Request) :: requests(2)
    integer :: code, rank, left, right, key, ins, outs, found
    integer, volatile :: cell
    integer(MPI_ADDRESS_KIND) :: at(1), value
    integer(MPI_ADDRESS_KIND), pointer :: stored
    real(selected_real_kind(30)) :: total
    logical :: flag
    type(c_ptr) :: address

    call MPI_Init(code)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
    total = real(2, kind(total))**(-50 * rank)
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_REAL16, MPI_SUM, MPI_COMM_WORLD, code)
    if ((total - 1) * 2.**50 - 1 /= 2.**(-50)) error stop 'in place'

    left = mod(rank + 2, 3)
    right = mod(rank + 1, 3)
    call MPI_Get_address(cell, at(1), code)
    call MPI_Type_create_hindexed(1, [1], at, MPI_INTEGER, absolute, code)
    call MPI_Type_commit(absolute, code)
    call MPI_Irecv(MPI_BOTTOM, 1, absolute, left, 0, MPI_COMM_WORLD, requests(1), code)
    call MPI_Isend(rank, 1, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2), code)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, code)
    if (cell /= left) error stop 'bottom'

    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [left], MPI_UNWEIGHTED, 1, [right], MPI_UNWEIGHTED, &
                                        MPI_INFO_NULL, .false., ring, code)
    call MPI_Dist_graph_neighbors_count(ring, ins, outs, flag, code)
    if (flag) error stop 'unweighted'

    value = 2_MPI_ADDRESS_KIND**40
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, value, code)
    call MPI_Comm_set_attr(ring, key, value, code)
    call MPI_Comm_dup(ring, twin, code)
    call MPI_Comm_free(ring, code)
    code = get_in_c(NUMBER(twin), key, address, found)
    call c_f_pointer(address, stored)
    call MPI_Comm_get_attr(twin, key, at(1), flag, code)
    if (.not. flag .or. at(1) /= value .or. stored /= value) error stop 'attribute'

    call MPI_Finalize(code)
    if (rank == 0) print '(a)', 'passed'
end
