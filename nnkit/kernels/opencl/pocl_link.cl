// Runs launches `begin` up to `end` on a CPU, with one work-item for each core. LINKS(X) lists the kernels.
//
// The table starts with a row for each launch: its kernel's name, and where in the table its arguments are.
//
// Nothing depends on the work-items running at the same time. One waits only for tasks that another has
// begun, and whichever ends a launch's last task goes on to the next launch. The others may give up.

#define DECLARE(name) void link_##name(__global const long *arguments, long task);
#define CALL(name) case name: link_##name(arguments, task); break;

LINKS(DECLARE)

#ifdef __x86_64__
#define RELAX __builtin_ia32_pause()
#define PATIENCE (1 << 17)  // a few milliseconds
#else
#define RELAX
#define PATIENCE (1 << 22)
#endif

// The counters lie a cache line apart. First is how many work-items have left. Then each launch has the
// number of its tasks that are done, and the number claimed of each work-item's share.
#define LINE 16

// Takes tasks from this work-item's own share, then from the others', and gives how many it ran.
static int work(long name, __global const long *arguments, volatile __global int *claimed, int self, int workers) {
    int ran = 0;
    for (int turn = 0; turn < workers; turn++) {
        const int owner = (self + turn) % workers;
        const long first = arguments[0] * owner / workers, end = arguments[0] * (owner + 1) / workers;
        volatile __global int *taken = claimed + LINE * owner;
        for (long task; first + *taken < end && (task = first + atomic_inc(taken)) < end; ran++) {
            switch (name) { LINKS(CALL) }
        }
    }
    return ran;
}

__kernel void entry(volatile __global int *counters, __global const long *table, int begin, int end) {
    const int self = get_global_id(0), workers = get_global_size(0);
    int leads = 1;
    for (int launch = begin; launch < end; launch++) {
        __global const long *arguments = table + table[2 * launch + 1];
        volatile __global int *done = counters + LINE * (1 + (launch - begin) * (workers + 1));
        const int tasks = arguments[0];
        // A lone task is left to the core that ended the launch before, whose cache holds its input.
        const int ran = tasks > 1 || leads ? work(table[2 * launch], arguments, done + LINE, self, workers) : 0;
        if (tasks) leads = ran && __sync_add_and_fetch(done, ran) == tasks;
        for (int waited = 0; *done < tasks && waited < PATIENCE; waited++) RELAX;
        if (*done < tasks) break;
        __sync_synchronize();
    }
    if (__sync_add_and_fetch(counters, 1) == workers)
        for (int n = 0; n <= (end - begin) * (workers + 1); n++) counters[LINE * n] = 0;
}
