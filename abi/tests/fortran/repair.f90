! Rank 1 dies after a save. Its replacement loads its part, which has a stride.
program repair
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
  type(MPI_Status) :: status
  integer :: me, items, flag, field(6), total
  logical :: is_saved

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  call MPIX_Comm_get_repaired(comm)
  if (comm == MPI_COMM_NULL) then
    field = me + 1
    call MPIX_Checkpoint_save('field   ', field(1:6:2), 3, MPI_INTEGER, MPI_COMM_WORLD)
    flag = 1
    call MPIX_Comm_agree(MPI_COMM_WORLD, flag)
    if (me == 1) stop 1
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
    call MPI_Barrier(MPI_COMM_WORLD, flag)
    call MPIX_Comm_repair(MPI_COMM_WORLD, comm)
  end if
  call MPIX_Checkpoint_probe('field', me, is_saved, status)
  call MPI_Get_count(status, MPI_INTEGER, items)
  call check(is_saved .and. items == 3, 'the part has three items')
  field = 0
  call MPIX_Checkpoint_load('field', me, field(2:6:2), 3, MPI_INTEGER, MPI_STATUS_IGNORE)
  call check(all(field == [0, 1, 0, 1, 0, 1] * (me + 1)), 'the part is the one of this rank')
  call MPI_Allreduce(sum(field), total, 1, MPI_INTEGER, MPI_SUM, comm)
  call check(total == 18, 'all three ranks take part')
  call MPI_Finalize()
  if (me == 1) print '(a)', 'passed'

contains

  include 'check.inc'

end program
