/* Uses no MPI itself. It opens the libraries that it is given, and calls `run` in the last. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    void *library = NULL;
    for (int at = 1; at < argc; at++)
        if (!(library = dlopen(argv[at], at + 1 < argc ? RTLD_NOW | RTLD_GLOBAL : RTLD_NOW)))
            return fprintf(stderr, "%s\n", dlerror());
    return ((int (*)(int, char **))dlsym(library, "run"))(0, NULL);
}
