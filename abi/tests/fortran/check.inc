subroutine check(holds, what)
  logical, intent(in) :: holds
  character(len=*), intent(in) :: what
  if (holds) return
  print '(2a)', 'not so: ', what
  error stop 1
end subroutine
