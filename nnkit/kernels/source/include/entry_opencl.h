// The entry point on an OpenCL CPU. BUFFERS are its buffer parameters, and RUN_TASK runs `task`.
//
// There is one work-item for each core. Each takes its own share of the tasks and then steals,
// because PoCL's own split is static, and leaves cores idle whenever one of them is slow or wakes late.
//
// The counters lie a cache line apart: how many work-items have left, then the tasks claimed of each
// share. The last to leave puts them all back to 0.
#define COUNTER(n) (counters + 16 * (n))

__kernel void entry(volatile GLOBAL int *counters, GLOBAL const i64 *restrict arguments BUFFERS) {
    const int self = get_global_id(0), workers = get_global_size(0);
    for (int turn = 0; turn < workers; turn++) {
        const int owner = (self + turn) % workers;
        const idx first = arguments[0] * owner / workers, end = arguments[0] * (owner + 1) / workers;
        for (idx task; (task = first + atomic_inc(COUNTER(1 + owner))) < end;) RUN_TASK;
    }
    if (atomic_inc(COUNTER(0)) == workers - 1)
        for (int n = 0; n <= workers; n++) atomic_xchg(COUNTER(n), 0);
}
