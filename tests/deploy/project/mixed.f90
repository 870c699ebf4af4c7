program mixed
  use, intrinsic :: iso_c_binding, only: c_int
  use mpi_f08
  implicit none
  interface
    integer(c_int) function size_in_c(comm) bind(c)
      import :: c_int
      integer(c_int), value :: comm
    end function
  end interface
  integer :: rank, ranks

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Allreduce(1, ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  if (ranks /= size_in_c(MPI_COMM_WORLD%MPI_VAL)) error stop 'the sizes differ'
  if (rank == 0) print '(i0, a)', ranks, ' ranks, as C and Fortran agree'
  call MPI_Finalize()
end program
