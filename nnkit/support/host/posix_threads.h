// The threads, locks and clock that the thread pool needs. windows_threads.h is its counterpart.

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

typedef pthread_mutex_t Lock;
typedef pthread_cond_t Condition;

static void lock_init(Lock *lock) { pthread_mutex_init(lock, NULL); }
static void lock_take(Lock *lock) { pthread_mutex_lock(lock); }
static int lock_try(Lock *lock) { return pthread_mutex_trylock(lock) == 0; }
static void lock_release(Lock *lock) { pthread_mutex_unlock(lock); }
static void condition_init(Condition *condition) { pthread_cond_init(condition, NULL); }
static void condition_wait(Condition *condition, Lock *lock) { pthread_cond_wait(condition, lock); }
static void condition_wake_all(Condition *condition) { pthread_cond_broadcast(condition); }
static void yield_core(void) { sched_yield(); }
static void *allocate_aligned(size_t alignment, size_t size) { return aligned_alloc(alignment, size); }
static void free_aligned(void *memory) { free(memory); }

// Starts a thread that takes no signals, and says whether it could.
static int start_thread(void *(*body)(void *), void *argument, size_t stack_bytes) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(&thread, &attributes, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return !error;
}

// Nanoseconds on the clock of Python's time.perf_counter_ns.
static int64_t now(void) {
    struct timespec time;
#ifdef __APPLE__
    clock_gettime(CLOCK_UPTIME_RAW, &time);  // its CLOCK_MONOTONIC goes on while the machine sleeps
#else
    clock_gettime(CLOCK_MONOTONIC, &time);
#endif
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

#ifdef __linux__
static int current_core(void) { return sched_getcpu(); }

// Moves this thread off a core, if all the threads can have one each.
// Linux often wakes a thread on the core of its waker, and is slow to part two threads that both spin.
static void leave_core(int core, int threads) {
    cpu_set_t allowed, others;
    if (core < 0 || current_core() != core) return;
    if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < threads) return;
    others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static int current_core(void) { return -1; }
static void leave_core(int core, int threads) {}
#endif
