// A thread pool that runs a list of kernel launches in one call.
//
// Each thread takes its own share of a step's tasks, then steals from the others. A step is over when
// its tasks are, not when every thread has arrived, so a thread that is late holds nobody up.

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#define BATCH 256                 // steps for which there are counters at a time
#define SPINS_BEFORE_YIELD 2000
#define AWAKE_NANOSECONDS 300000  // how long an idle thread waits for another call before it sleeps

typedef struct {
    void (*kernel)(const int64_t *arguments, int64_t task);
    const int64_t *arguments;
    int64_t tasks;
} Step;

typedef struct {
    _Alignas(64) atomic_int_fast64_t value;
} Counter;

typedef struct {
    int threads;
    atomic_int joined;
    pthread_mutex_t in_use, sleeping;
    pthread_cond_t wake;
    const Step *steps;
    int64_t count;
    int64_t *stamps;     // if not null, gets the time at which each step ends
    Counter *counters;   // for each step: the tasks done, then those claimed of each thread's share
    Counter generation;  // odd while there is work
    Counter working, asleep;
} Pool;

static inline void relax(int *spins) {
    if (*spins >= SPINS_BEFORE_YIELD) {
        sched_yield();
        return;
    }
    ++*spins;
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void work(Pool *pool, int self) {
    const int threads = pool->threads;
    for (int64_t number = 0; number < pool->count; number++) {
        const Step step = pool->steps[number];
        Counter *done = pool->counters + number * (threads + 1), *claimed = done + 1;
        int64_t finished = 0;
        if (step.tasks == 1) {  // these stay on the calling thread, with their data
            if (self == 0) step.kernel(step.arguments, finished++);
        } else {
            for (int turn = 0; turn < threads; turn++) {
                const int owner = (self + turn) % threads;
                const int64_t first = step.tasks * owner / threads, size = step.tasks * (owner + 1) / threads - first;
                int64_t next;
                while (atomic_load(&claimed[owner].value) < size &&
                       (next = atomic_fetch_add(&claimed[owner].value, 1)) < size)
                    step.kernel(step.arguments, first + next), finished++;
            }
        }
        if (finished) atomic_fetch_add(&done->value, finished);
        for (int spins = 0; atomic_load(&done->value) < step.tasks;) relax(&spins);
        if (self == 0 && pool->stamps) pool->stamps[number] = now();
    }
}

static int64_t await_work(Pool *pool, int64_t seen) {
    const int64_t deadline = now() + AWAKE_NANOSECONDS;
    int64_t generation;
    for (int spins = 0; (generation = atomic_load(&pool->generation.value)) == seen;) {
        relax(&spins);
        if (now() < deadline) continue;
        pthread_mutex_lock(&pool->sleeping);
        atomic_fetch_add(&pool->asleep.value, 1);
        while (atomic_load(&pool->generation.value) == seen) pthread_cond_wait(&pool->wake, &pool->sleeping);
        atomic_fetch_sub(&pool->asleep.value, 1);
        pthread_mutex_unlock(&pool->sleeping);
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
        if (atomic_load(&pool->generation.value) == seen) work(pool, self);
        atomic_fetch_sub(&pool->working.value, 1);
    }
    return NULL;
}

// A pool lasts as long as the process. If a thread cannot be had, the others steal its shares.
Pool *pool_create(int threads) {
    Pool *pool = aligned_alloc(64, sizeof *pool);
    Counter *counters = aligned_alloc(64, sizeof *counters * BATCH * (threads + 1));
    if (!pool || !counters) return NULL;
    *pool = (Pool){.threads = threads, .joined = 1, .counters = counters};
    pthread_mutex_init(&pool->in_use, NULL);
    pthread_mutex_init(&pool->sleeping, NULL);
    pthread_cond_init(&pool->wake, NULL);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    for (int i = 1; i < threads && pthread_create(&thread, NULL, serve, pool) == 0; i++) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pool;
}

static void run_batch(Pool *pool, const Step *steps, int64_t count, int64_t *stamps) {
    pool->steps = steps, pool->count = count, pool->stamps = stamps;
    for (int64_t i = 0; i < count * (pool->threads + 1); i++)
        atomic_store_explicit(&pool->counters[i].value, 0, memory_order_relaxed);
    atomic_fetch_add(&pool->generation.value, 1);
    if (atomic_load(&pool->asleep.value)) {
        pthread_mutex_lock(&pool->sleeping);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->sleeping);
    }
    work(pool, 0);
    atomic_fetch_add(&pool->generation.value, 1);
    for (int spins = 0; atomic_load(&pool->working.value);) relax(&spins);
}

// Without a pool, or while another caller has it, the steps run on the calling thread.
// `stamps`, if not null, gets the time of the start and then that of each step's end.
void pool_run(Pool *pool, const Step *steps, int64_t count, int64_t *stamps) {
    if (stamps) *stamps++ = now();
    if (pool && pthread_mutex_trylock(&pool->in_use) == 0) {
        for (int64_t at = 0; at < count; at += BATCH)
            run_batch(pool, steps + at, count - at < BATCH ? count - at : BATCH, stamps ? stamps + at : NULL);
        pthread_mutex_unlock(&pool->in_use);
        return;
    }
    for (const Step *step = steps; step < steps + count; step++) {
        for (int64_t task = 0; task < step->tasks; task++) step->kernel(step->arguments, task);
        if (stamps) *stamps++ = now();
    }
}
