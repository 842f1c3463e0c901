// The threads, locks and clock that the thread pool needs. posix_threads.h is its counterpart.
//
// It declares the system's functions itself, so that a compiler needs no headers but its own.

#include <stddef.h>
#include <stdint.h>

#define SYSTEM __declspec(dllimport)
#define STACK_SIZE_IS_A_RESERVATION 0x10000

typedef void *Lock;       // an SRWLOCK
typedef void *Condition;  // a CONDITION_VARIABLE

SYSTEM void AcquireSRWLockExclusive(Lock *lock);
SYSTEM unsigned char TryAcquireSRWLockExclusive(Lock *lock);
SYSTEM void ReleaseSRWLockExclusive(Lock *lock);
SYSTEM int SleepConditionVariableSRW(Condition *condition, Lock *lock, uint32_t milliseconds, uint32_t flags);
SYSTEM void WakeAllConditionVariable(Condition *condition);
SYSTEM int SwitchToThread(void);
SYSTEM void *CreateThread(void *security, size_t stack_bytes, void *body, void *argument, uint32_t flags, uint32_t *id);
SYSTEM int CloseHandle(void *handle);
SYSTEM int QueryPerformanceCounter(int64_t *ticks);
SYSTEM int QueryPerformanceFrequency(int64_t *ticks_per_second);
SYSTEM void *_aligned_malloc(size_t size, size_t alignment);
SYSTEM void _aligned_free(void *memory);

static void lock_init(Lock *lock) { *lock = NULL; }
static void lock_take(Lock *lock) { AcquireSRWLockExclusive(lock); }
static int lock_try(Lock *lock) { return TryAcquireSRWLockExclusive(lock); }
static void lock_release(Lock *lock) { ReleaseSRWLockExclusive(lock); }
static void condition_init(Condition *condition) { *condition = NULL; }
static void condition_wait(Condition *condition, Lock *lock) {
    SleepConditionVariableSRW(condition, lock, UINT32_MAX, 0);
}
static void condition_wake_all(Condition *condition) { WakeAllConditionVariable(condition); }
static void yield_core(void) { SwitchToThread(); }
static void *allocate_aligned(size_t alignment, size_t size) { return _aligned_malloc(size, alignment); }
static void free_aligned(void *memory) { _aligned_free(memory); }

// Starts a thread, and says whether it could.
static int start_thread(void *(*body)(void *), void *argument, size_t stack_bytes) {
    void *thread = CreateThread(NULL, stack_bytes, body, argument, STACK_SIZE_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

// Nanoseconds on the clock of Python's time.perf_counter_ns.
static int64_t now(void) {
    int64_t ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks / rate * 1000000000 + ticks % rate * 1000000000 / rate;
}

static int current_core(void) { return -1; }
static void leave_core(int core, int threads) {}
