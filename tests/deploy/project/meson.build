project('survive', 'c', 'cpp')
executable('in_c', 'survive.c', dependencies: dependency('mpi', language: 'c', method: 'config-tool'))
executable('in_cxx', 'survive.cc', dependencies: dependency('mpi', language: 'cpp', method: 'config-tool'))
