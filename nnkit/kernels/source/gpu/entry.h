// The entry point of a kernel on a GPU. BUFFERS are its buffer parameters, and RUN_TASK runs `task`.
//
// With GROUP, a work-group of that many items shares each task, and `shared` is its local memory. The
// device halves GROUP until the built kernel fits its limits, so a body must be right for every power
// of two up to the ITEMS that it asks for, and should then need less local memory too.

#ifdef GROUP
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void entry(GLOBAL const idx *restrict arguments BUFFERS) {
    LOCAL Shared shared;
    const idx task = get_group_id(0);
    RUN_TASK;
}
#else
__kernel void entry(GLOBAL const idx *restrict arguments BUFFERS) {
    const idx task = get_global_id(0);
    if (task < arguments[0]) RUN_TASK;
}
#endif
