// A kernel as one function, LINK, for opencl/pocl_link.cl to call. RUN_TASK runs `task`.

__attribute__((noinline)) void LINK(GLOBAL const i64 *restrict arguments, idx task) { RUN_TASK; }
