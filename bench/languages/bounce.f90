! Prints, turn by turn, the microseconds of one way of a ping-pong in C, with mpi and with mpi_f08. mpif.h calls what mpi does.
subroutine bounce_mpi(rank, repeats)
  use mpi
  implicit none
  integer :: rank, repeats, i, e
  double precision :: value(1) = 0
  do i = 1, repeats
    if (rank == 0) call MPI_Send(value, 1, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD, e)
    call MPI_Recv(value, 1, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
    if (rank == 1) call MPI_Send(value, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, e)
  end do
end subroutine

subroutine bounce_mpi_f08(rank, repeats)
  use mpi_f08
  implicit none
  integer :: rank, repeats, i, e
  double precision :: value(1) = 0
  do i = 1, repeats
    if (rank == 0) call MPI_Send(value, 1, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD, e)
    call MPI_Recv(value, 1, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
    if (rank == 1) call MPI_Send(value, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, e)
  end do
end subroutine

program bounce
  use mpi_f08
  implicit none
  interface
    subroutine bounce_c(rank, repeats) bind(C)
      integer, value :: rank, repeats
    end subroutine
  end interface
  integer, parameter :: repeats = 5000, turns = 21
  integer :: rank, turn
  double precision :: marks(4, 0:turns)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  do turn = 0, turns
    marks(1, turn) = MPI_Wtime()
    call bounce_c(rank, repeats)
    marks(2, turn) = MPI_Wtime()
    call bounce_mpi(rank, repeats)
    marks(3, turn) = MPI_Wtime()
    call bounce_mpi_f08(rank, repeats)
    marks(4, turn) = MPI_Wtime()
  end do
  if (rank == 0) print '(3f10.4)', (marks(2:, 1:) - marks(:3, 1:)) / (2d-6 * repeats)
  call MPI_Finalize()
end program
