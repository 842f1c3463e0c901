// Runs a plan's tables of launches, and the loops and branches around them. It follows thread_pool.c.

#define SLICE_NANOSECONDS 20000000  // a loop returns to Python this often, so that signals are handled
#define JUMPS_PER_CLOCK 64

// `PoolTable` in thread_pool.py fills this in.
typedef struct {
    Step *steps;
    int64_t count;
    int64_t *arguments;
    const int64_t *addresses;  // for each argument, the address that it is an offset from, or 0
    const int64_t *variables;  // pairs: an argument that changes within a call, and its register
    int64_t variable_count;
    Pace pace;
} Table;

// `times` is as for pool_run.
void table_run(Pool *pool, Table *table, int64_t *times) {
    int is_parallel = 0;
    for (Step *step = table->steps; step < table->steps + table->count; step++)
        is_parallel |= (step->tasks = step->arguments[0]) > 1;
    if (!is_parallel)
        pool_run(NULL, table->steps, table->count, times);
    else if (times)
        pool_run(table->pace.alone ? NULL : pool, table->steps, table->count, times);
    else
        pool_run_paced(pool, table->steps, table->count, &table->pace);
}

// The first ones are NATIVE_OPERATIONS of graph/sizes/operations.py.
enum {
    ADD, MULTIPLY, FLOOR_DIVIDE, MIN, MAX, AT_LEAST, EQUAL, TO_FLOAT, NEXT_POWER_OF_TWO,
    READ, RUN, JUMP_UNLESS, REQUIRE
};
enum { FINISHED = -1, GUARD_FAILED = -2 };

typedef struct {
    int64_t code, a, b, c;
} Instruction;

typedef struct {
    const char *block;
    int64_t offset_register, bytes;
} Read;

typedef struct {
    const Instruction *instructions;
    int64_t count;
    int64_t *registers;
    Table **tables;
    const Read *reads;
} Control;

static int64_t floor_divide(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }

static int64_t float_bits(float value) {
    int32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

static int64_t read_number(Read read, const int64_t *registers) {
    const char *at = read.block + registers[read.offset_register];
    return read.bytes == 8 ? *(const int64_t *)at : read.bytes == 4 ? *(const int32_t *)at : *at != 0;
}

// Runs from instruction `next` on. Returns FINISHED, GUARD_FAILED, or the instruction to go on from.
// A number that overflows counts as a failed guard.
int64_t control_run(Pool *pool, const Control *control, int64_t next) {
    int64_t *r = control->registers, jumps = 0, deadline = 0;
    while (next < control->count) {
        const Instruction i = control->instructions[next++];
        switch (i.code) {
            case ADD: if (__builtin_add_overflow(r[i.b], r[i.c], &r[i.a])) return GUARD_FAILED; break;
            case MULTIPLY: if (__builtin_mul_overflow(r[i.b], r[i.c], &r[i.a])) return GUARD_FAILED; break;
            case FLOOR_DIVIDE:
                if (r[i.b] == INT64_MIN) return GUARD_FAILED;
                r[i.a] = floor_divide(r[i.b], r[i.c]);
                break;
            case MIN: r[i.a] = r[i.b] < r[i.c] ? r[i.b] : r[i.c]; break;
            case MAX: r[i.a] = r[i.b] > r[i.c] ? r[i.b] : r[i.c]; break;
            case AT_LEAST: r[i.a] = r[i.b] >= r[i.c]; break;
            case EQUAL: r[i.a] = r[i.b] == r[i.c]; break;
            case TO_FLOAT: r[i.a] = float_bits((float)r[i.b]); break;
            case NEXT_POWER_OF_TWO:
                if (r[i.b] > INT64_MAX / 2) return GUARD_FAILED;
                for (r[i.a] = 1; r[i.a] < r[i.b];) r[i.a] *= 2;
                break;
            case READ: r[i.a] = read_number(control->reads[i.b], r); break;
            case REQUIRE: if (r[i.a] < i.b || r[i.a] > i.c) return GUARD_FAILED; break;
            case RUN: {
                Table *table = control->tables[i.a];
                for (const int64_t *v = table->variables; v < table->variables + 2 * table->variable_count; v += 2)
                    table->arguments[v[0]] = table->addresses[v[0]] + r[v[1]];
                table_run(pool, table, NULL);
                break;
            }
            case JUMP_UNLESS:
                if (r[i.a]) break;
                next = i.b;
                if (++jumps % JUMPS_PER_CLOCK) break;
                if (!deadline) deadline = now() + SLICE_NANOSECONDS;
                else if (now() > deadline) return next;
        }
    }
    return FINISHED;
}
