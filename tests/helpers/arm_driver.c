// The far side of ArmDevice in arm.py, after the pool's source. It serves requests from standard input.
// A request is three int64 (what to do, and two operands) and maybe data. Each gets an int64 in reply.

#include <dlfcn.h>
#include <stdio.h>

enum { DO_ALLOCATE, DO_WRITE, DO_READ, DO_LOAD, DO_CREATE_POOL, DO_RUN };

static int64_t load_entry(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    void *entry = library ? dlsym(library, "entry") : NULL;
    if (!entry) fprintf(stderr, "%s\n", dlerror()), exit(1);
    return (int64_t)entry;
}

int main(void) {
    Pool *pool = NULL;
    for (int64_t request[3]; fread(request, sizeof request, 1, stdin) == 1;) {
        void *address = (void *)request[1];
        int64_t size = request[2], reply = 0;
        switch (request[0]) {
            case DO_ALLOCATE: reply = ((int64_t)calloc(size + 64, 1) + 63) / 64 * 64; break;
            case DO_WRITE: reply = fread(address, 1, size, stdin); break;
            case DO_READ: reply = fwrite(address, 1, size, stdout); break;
            case DO_LOAD: reply = load_entry(address); break;
            case DO_CREATE_POOL: pool = pool_create(size); break;
            case DO_RUN: pool_run(pool, address, size, NULL); break;
        }
        fwrite(&reply, sizeof reply, 1, stdout);
        fflush(stdout);
    }
    return 0;
}
