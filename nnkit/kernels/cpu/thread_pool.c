// A thread pool that runs a list of kernel launches in one call.
//
// Each thread takes its own share of a step's tasks, then steals from the others. A step is over when
// its tasks are, not when every thread has arrived, so a thread that is late holds nobody up.
//
// All the tasks that a pool ever runs are numbered in one series. So its counters only grow, none is reset
// between steps or calls, and a late thread sees from them that a step is gone.
//
// A pool serves one caller at a time. A caller that finds it busy goes on to a spare pool of the same size,
// so it neither waits nor runs alone. There are as many pools as there have been callers at once.
//
// This follows the host's header for threads, which is in support/host.

#include <stdatomic.h>

#define NEIGHBOURS 4              // the shares that a helping thread tries; the caller tries all
#define SPINS_BEFORE_YIELD 2000
#define AWAKE_NANOSECONDS 300000  // how long an idle thread waits for another call before it sleeps
#define STACK_BYTES (8 << 20)     // as on Linux; macOS would give a sixteenth of it

typedef struct {
    void (*kernel)(const int64_t *arguments, int64_t task);
    const int64_t *arguments;
    int64_t tasks;
} Step;

typedef struct {
    _Alignas(64) atomic_int_fast64_t value;
} Counter;

typedef struct Pool {
    int threads, has_started;
    _Atomic(struct Pool *) spare;
    atomic_int joined;
    Lock in_use, sleeping;
    Condition wake;
    const Step *steps;
    int64_t count;
    int64_t *times;      // if not null, gets the time at which each step ends
    int64_t first_task;  // the number of this call's first task
    int caller_core;
    Counter *claimed;    // for each thread: the end of what has been taken from its shares
    Counter done;        // the tasks finished
    Counter generation;  // odd while there is work
    Counter working, asleep;
} Pool;

static inline void relax(int *spins) {
    if (*spins >= SPINS_BEFORE_YIELD) {
        yield_core();
        return;
    }
    ++*spins;
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void await_tasks(Pool *pool, int64_t end) {
    for (int spins = 0; atomic_load_explicit(&pool->done.value, memory_order_acquire) < end;) relax(&spins);
}

// Runs what is left of one thread's share of a step, whose first task has the number `base`.
static void take_share(Pool *pool, Step step, int64_t base, int owner, int sharers) {
    const int64_t first = base + step.tasks * owner / sharers, end = base + step.tasks * (owner + 1) / sharers;
    atomic_int_fast64_t *claimed = &pool->claimed[owner].value;
    int64_t finished = 0;
    for (int_fast64_t seen = atomic_load(claimed); seen < end;) {
        const int64_t task = seen < first ? first : seen;
        if (!atomic_compare_exchange_weak(claimed, &seen, task + 1)) continue;
        step.kernel(step.arguments, task - base);
        finished++, seen = task + 1;
    }
    if (finished) atomic_fetch_add(&pool->done.value, finished);
}

static void work(Pool *pool, int self) {
    int64_t base = pool->first_task;
    for (int64_t number = 0; number < pool->count; base += pool->steps[number++].tasks) {
        const Step step = pool->steps[number];
        const int sharers = step.tasks < pool->threads ? (int)step.tasks : pool->threads;
        if (self >= sharers && self > 0) continue;
        if (step.tasks == 1) {  // these stay on the calling thread, with their data
            step.kernel(step.arguments, 0);
            atomic_store_explicit(&pool->done.value, base + 1, memory_order_release);
        } else {
            await_tasks(pool, base);
            for (int turn = 0; turn < sharers && (self == 0 || turn < NEIGHBOURS); turn++)
                take_share(pool, step, base, (self + turn) % sharers, sharers);
            if (self == 0) await_tasks(pool, base + step.tasks);
        }
        if (self == 0 && pool->times) pool->times[number] = now();
    }
}

static int64_t await_work(Pool *pool, int64_t seen) {
    const int64_t deadline = now() + AWAKE_NANOSECONDS;
    int64_t generation;
    for (int spins = 0; (generation = atomic_load(&pool->generation.value)) == seen;) {
        relax(&spins);
        if (now() < deadline) continue;
        lock_take(&pool->sleeping);
        atomic_fetch_add(&pool->asleep.value, 1);
        while (atomic_load(&pool->generation.value) == seen) condition_wait(&pool->wake, &pool->sleeping);
        atomic_fetch_sub(&pool->asleep.value, 1);
        lock_release(&pool->sleeping);
    }
    return generation;
}

static void *serve(void *argument) {
    Pool *pool = argument;
    const int self = atomic_fetch_add(&pool->joined, 1);
    for (int64_t seen = 0;;) {
        seen = await_work(pool, seen);
        if (seen % 2 == 0) continue;
        // The caller does not touch the steps again until `working` is back at 0.
        atomic_fetch_add(&pool->working.value, 1);
        if (atomic_load(&pool->generation.value) == seen) {
            leave_core(pool->caller_core, pool->threads);
            work(pool, self);
        }
        atomic_fetch_sub(&pool->working.value, 1);
    }
    return NULL;
}

// A pool lasts as long as the process. Its threads start when it is first used.
Pool *pool_create(int threads) {
    Pool *pool = allocate_aligned(64, sizeof *pool);
    Counter *claimed = allocate_aligned(64, sizeof *claimed * threads);
    if (!pool || !claimed) return NULL;
    *pool = (Pool){.threads = threads, .joined = 1, .claimed = claimed};
    for (int i = 0; i < threads; i++) atomic_init(&claimed[i].value, 0);
    lock_init(&pool->in_use);
    lock_init(&pool->sleeping);
    condition_init(&pool->wake);
    return pool;
}

// If a thread cannot be had, the others steal its shares.
static void start_threads(Pool *pool) {
    for (int i = 1; i < pool->threads; i++)
        if (!start_thread(serve, pool, STACK_BYTES)) break;
    pool->has_started = 1;
}

// Locks the first idle one among a pool and its spares. Returns null if there is no memory for another.
static Pool *take_idle(Pool *pool) {
    while (pool && !lock_try(&pool->in_use)) {
        Pool *spare = atomic_load(&pool->spare), *made = spare ? NULL : pool_create(pool->threads);
        if (made && !atomic_compare_exchange_strong(&pool->spare, &spare, made))
            free_aligned(made->claimed), free_aligned(made);
        pool = atomic_load(&pool->spare);
    }
    if (pool && !pool->has_started) start_threads(pool);
    return pool;
}

static void run_together(Pool *pool, const Step *steps, int64_t count, int64_t *times) {
    pool->steps = steps, pool->count = count, pool->times = times;
    pool->first_task = atomic_load(&pool->done.value), pool->caller_core = current_core();
    atomic_fetch_add(&pool->generation.value, 1);
    if (atomic_load(&pool->asleep.value)) {
        lock_take(&pool->sleeping);
        condition_wake_all(&pool->wake);
        lock_release(&pool->sleeping);
    }
    work(pool, 0);
    atomic_fetch_add(&pool->generation.value, 1);
    for (int spins = 0; atomic_load(&pool->working.value);) relax(&spins);
}

// Without a pool, the steps run on the calling thread.
// `times`, if not null, gets the time of the start and then that of each step's end.
void pool_run(Pool *pool, const Step *steps, int64_t count, int64_t *times) {
    pool = take_idle(pool);
    if (times) *times++ = now();
    if (pool) {
        run_together(pool, steps, count, times);
        lock_release(&pool->in_use);
        return;
    }
    for (const Step *step = steps; step < steps + count; step++) {
        for (int64_t task = 0; task < step->tasks; task++) step->kernel(step->arguments, task);
        if (times) *times++ = now();
    }
}

// A short plan may be faster on one thread: when calls are far apart and the others must be woken, when
// the cores share no cache, or when other work has them. That changes over time, and results do not depend
// on it. So now and then a few calls try the other way, and the faster one stays.
#define SHORT_NANOSECONDS 2000000
#define TRIAL_CALLS 4
#define MIN_REST 64     // calls between trials
#define REST_FACTOR 32  // the rest also takes this many times as long as a trial has lost

// Zeros at first. Each round times the usual way, tries the other, and rests.
typedef struct {
    int64_t alone, call, rest, usual, other;
} Pace;

void pool_run_paced(Pool *pool, const Step *steps, int64_t count, Pace *pace) {
    if (pace->rest > 0 || !pool) {
        pace->rest--;
        pool_run(pace->alone ? NULL : pool, steps, count, NULL);
        return;
    }
    const int is_trial = pace->call >= TRIAL_CALLS;
    const int64_t start = now();
    pool_run(pace->alone != is_trial ? NULL : pool, steps, count, NULL);
    const int64_t taken = now() - start + 1;
    int64_t *best = is_trial ? &pace->other : &pace->usual;
    if (pace->call++ % TRIAL_CALLS == 0 || taken < *best) *best = taken;
    if (pace->call == TRIAL_CALLS && !pace->alone && pace->usual > SHORT_NANOSECONDS) pace->call = 0;
    if (pace->call < 2 * TRIAL_CALLS) return;
    const int wins = 20 * pace->other < 19 * pace->usual;
    const int64_t lost = wins ? 0 : REST_FACTOR * TRIAL_CALLS * (pace->other - pace->usual) / pace->usual;
    pace->alone ^= wins, pace->call = 0, pace->rest = lost > MIN_REST ? lost : MIN_REST;
}
