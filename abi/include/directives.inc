! How each compiler is told that an argument may have any type, kind and rank.
#if defined(__GFORTRAN__)
#define ANY_TYPE_AND_RANK !GCC$ ATTRIBUTES NO_ARG_CHECK ::
#define ANY_TYPE type(*)
#elif defined(__INTEL_COMPILER)
#define ANY_TYPE_AND_RANK !DEC$ ATTRIBUTES NO_ARG_CHECK ::
#define ANY_TYPE type(*)
#else
#define ANY_TYPE_AND_RANK !DIR$ IGNORE_TKR
#define ANY_TYPE real
#endif
