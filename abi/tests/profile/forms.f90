! Calls from Fortran's two modules. A comment that starts with @ names a call site.
subroutine older(values)
    use mpi
    integer :: values(4), ierror
    call MPI_Bcast(values, 4, MPI_INTEGER, 0, MPI_COMM_WORLD, ierror) ! @older
end subroutine

program forms
    use mpi_f08
    integer :: values(4) = 0, round
    call MPI_Init()
    do round = 1, 3
        call older(values)
        call MPI_Allreduce(MPI_IN_PLACE, values, 4, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD) ! @whole
        call MPI_Allreduce(MPI_IN_PLACE, values(::2), 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD) ! @section
    end do
    call MPI_Finalize()
end program
