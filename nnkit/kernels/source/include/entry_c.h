// The C entry point, which the thread pool calls for each task. RUN_TASK runs `task`.

void entry(const i64 *restrict arguments, i64 task) { RUN_TASK; }
