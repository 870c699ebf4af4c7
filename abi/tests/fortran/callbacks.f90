! The module mpi_f08: its types, and each kind of callback.
module procedures
  use iso_c_binding
  use mpi_f08
  implicit none
  integer :: deleted = 0, handled = 0, conversions = 0
contains
  include 'check.inc'

  subroutine subtract(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call check(datatype == MPI_INTEGER, 'an operation gets its datatype')
    call c_f_pointer(invec, left, [len])
    call c_f_pointer(inoutvec, right, [len])
    right = left - right
  end subroutine

  subroutine add_state(oldtype, keyval, state, old, new, flag, ierror)
    type(MPI_Datatype) :: oldtype
    integer :: keyval, ierror
    integer(kind=MPI_ADDRESS_KIND) :: state, old, new
    logical :: flag
    new = old + state
    flag = oldtype == MPI_REAL
    ierror = MPI_SUCCESS
  end subroutine

  subroutine count_deleted(datatype, keyval, value, state, ierror)
    type(MPI_Datatype) :: datatype
    integer :: keyval, ierror
    integer(kind=MPI_ADDRESS_KIND) :: value, state
    deleted = deleted + int(value)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine on_error(comm, code)
    type(MPI_Comm) :: comm
    integer :: code
    if (comm == MPI_COMM_WORLD) handled = code
  end subroutine

  subroutine query(state, status, ierror)
    integer(kind=MPI_ADDRESS_KIND) :: state
    type(MPI_Status) :: status
    integer :: ierror
    status%MPI_TAG = int(state)
    call MPI_Status_set_elements(status, MPI_INTEGER, 3)
    call MPI_Status_set_cancelled(status, .false., ierror)
  end subroutine

  subroutine release(state, ierror)
    integer(kind=MPI_ADDRESS_KIND) :: state
    integer :: ierror
    state = -state
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, ierror)
    integer(kind=MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: ierror
    if (.not. complete) state = state + 1
    ierror = MPI_SUCCESS
  end subroutine

  subroutine negate(userbuf, datatype, count, filebuf, position, state, ierror)
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(kind=MPI_OFFSET_KIND) :: position
    integer(kind=MPI_ADDRESS_KIND) :: state
    integer, pointer :: user(:), stored(:)
    call c_f_pointer(userbuf, user, [position + count])
    call c_f_pointer(filebuf, stored, [count])
    stored = -user(position + 1:)
    if (datatype == MPI_INTEGER) conversions = conversions + int(state)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine extent_in_file(datatype, extent, state, ierror)
    type(MPI_Datatype) :: datatype
    integer(kind=MPI_ADDRESS_KIND) :: extent, state
    integer :: bytes, ierror
    call MPI_Type_size(datatype, bytes, ierror)
    extent = bytes
  end subroutine
end module

program callbacks
  use procedures
  implicit none
  integer :: me

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  call types
  call operations
  call keys
  call handlers
  call generalized
  call representation
  call MPI_Finalize()
  if (me == 0) print '(a)', 'passed'

contains

  subroutine types
    class(*), allocatable :: anything
    type(MPI_Comm) :: comms(2)
    type(MPI_Request) :: request
    comms = [MPI_COMM_WORLD, MPI_COMM_NULL]
    call check(all((comms == MPI_COMM_WORLD) .neqv. (comms /= MPI_COMM_WORLD)), 'handles are compared')
    allocate(anything, source=MPI_COMM_SELF)
    call check(storage_size(anything) == 32, 'a polymorphic variable holds one')
    call MPI_Comm_idup(MPI_COMM_SELF, comms(2), request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_Barrier(comms(2))
  end subroutine

  subroutine operations
    type(MPI_Op) :: ops(3000)
    integer :: i, value
    do i = 1, size(ops)
      call MPI_Op_create(subtract, .false., ops(i))
    end do
    value = 1
    call MPI_Reduce_local(10, value, 1, MPI_INTEGER, ops(size(ops)))
    call check(value == 9, 'the last of many operations works')
  end subroutine

  subroutine keys
    type(MPI_Datatype) :: copy
    integer(kind=MPI_ADDRESS_KIND) :: value
    integer :: key, plain, none
    logical :: flag
    call MPI_Type_create_keyval(add_state, count_deleted, key, 5_MPI_ADDRESS_KIND)
    call MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, plain, 0_MPI_ADDRESS_KIND)
    call MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, none, 0_MPI_ADDRESS_KIND)
    call MPI_Type_set_attr(MPI_REAL, key, 1_MPI_ADDRESS_KIND)
    call MPI_Type_set_attr(MPI_REAL, plain, -2_MPI_ADDRESS_KIND**40)
    call MPI_Type_set_attr(MPI_REAL, none, 1_MPI_ADDRESS_KIND)
    call MPI_Type_dup(MPI_REAL, copy)
    call MPI_Type_get_attr(copy, plain, value, flag)
    call check(flag .and. value == -2_8**40, 'a value is copied')
    call MPI_Type_get_attr(copy, none, value, flag)
    call check(.not. flag, 'another is not')
    call MPI_Type_free(copy)
    call check(deleted == 6, 'the callbacks get their values and state')
  end subroutine

  subroutine handlers
    type(MPI_Errhandler) :: handler
    call MPI_Comm_create_errhandler(on_error, handler)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler)
    call MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_TAG)
    call check(handled == MPI_ERR_TAG, 'a handler gets its communicator and the code')
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL)
    call MPI_Errhandler_free(handler)
  end subroutine

  subroutine generalized
    integer(kind=MPI_ADDRESS_KIND), volatile :: state
    type(MPI_Request) :: request
    type(MPI_Status) :: status
    integer :: count
    state = 7
    call MPI_Grequest_start(query, release, cancel, state, request)
    call MPI_Cancel(request)
    call MPI_Grequest_complete(request)
    call MPI_Wait(request, status)
    call MPI_Get_count(status, MPI_INTEGER, count)
    call check(status%MPI_TAG == 8 .and. count == 3 .and. state == -8, 'all three procedures have run')
  end subroutine

  subroutine representation
    type(MPI_File) :: fh
    character(len=20) :: name
    integer :: found(2)
    write (name, '(a, i0)') 'negated', me
    call MPI_Register_datarep('negated', MPI_CONVERSION_FN_NULL, negate, extent_in_file, 1_MPI_ADDRESS_KIND)
    call MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, fh)
    call MPI_File_set_view(fh, 0_MPI_OFFSET_KIND, MPI_INTEGER, MPI_INTEGER, 'negated', MPI_INFO_NULL)
    call MPI_File_write(fh, [1, 2], 2, MPI_INTEGER, MPI_STATUS_IGNORE)
    call MPI_File_read_at(fh, 0_MPI_OFFSET_KIND, found, 2, MPI_INTEGER, MPI_STATUS_IGNORE)
    call check(all(found == [-1, -2]) .and. conversions == 1, 'only a write is converted')
    call MPI_File_close(fh)
  end subroutine
end program
