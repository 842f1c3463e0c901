// A function of one 8-bit value, as a table of 256 bytes. The low byte of the index chooses the entry.
// `look_up_16` does the same for int16, with a table of 65,536 int16 entries.
//
// A table is an operand of a fused expression, of type Entry and with the access TABLE. See fused_expr.h.

typedef u8 Entry;
typedef GLOBAL const Entry *Table;
typedef Table lanes_of_Entry;

#define TABLE(type, data, at, r, c) data
#define IS_HOISTED_TABLE 1

// On vectors, `look_up` leaves the upper three bytes of each lane undefined.
#if LANES == 1
INLINE u8 look_up(Table table, i32 index) { return table[index & 255]; }

#elif defined(X86) && defined(__AVX512BW__) && defined(__AVX512VL__)
// The table is four registers. An instruction picks from two of them, and the index's top bit says which two.
typedef u8 Quarter __attribute__((vector_size(64), aligned(1), may_alias));

INLINE vint look_up_in_half(const Quarter *half, vint index) {
#ifdef __AVX512VBMI__
    __asm__("vpermi2b %2, %1, %g0" : "+v"(index) : "v"(half[0]), "v"(half[1]));
    return index;
#else
    vint word = index >> 2;
    __asm__("vpermi2d %2, %1, %g0" : "+v"(word) : "v"(half[0]), "v"(half[1]));
    return word >> ((index & 3) << 3);
#endif
}

INLINE vint look_up(Table table, vint index) {
    const Quarter *quarters = (const Quarter *)table;
    return pick_integers(index << 24 >> 31, look_up_in_half(quarters + 2, index), look_up_in_half(quarters, index));
}

#elif defined(X86) && !defined(__SANITIZE_ADDRESS__)
// Each lane gathers the four bytes that start at its entry. The last of them may lie in the slack.
INLINE vint look_up(Table table, vint index) {
    vint words = ZERO_LANES, wanted = splat_integer(-1);
    __asm__("vpgatherdd %1, (%3,%2,1), %0"
            : "+&x"(words), "+&x"(wanted)
            : "x"(index & 255), "r"(table), "m"(*(const u8(*)[256 + 3])table));
    return words;
}

#else
// Arm too: its table instructions would load all sixteen registers' worth of the table for four lanes.
INLINE vint look_up(Table table, vint index) {
    union {
        vint vector;
        i32 lane[LANES];
    } each = {index & 255};
    UNROLLED for (int i = 0; i < LANES; i++) each.lane[i] = table[each.lane[i]];
    return each.vector;
}
#endif

// On vectors, `look_up_16` leaves the upper two bytes of each lane undefined.
#if LANES == 1
INLINE i16 look_up_16(Table table, i32 index) { return ((GLOBAL const i16 *)table)[index & 0xffff]; }

#elif defined(X86) && !defined(__SANITIZE_ADDRESS__)
INLINE vint look_up_16(Table table, vint index) {
    vint words = ZERO_LANES;
#if LANES == 16
    u16 wanted = 0xffff;
    __asm__("vpgatherdd (%3,%2,2), %0%{%1%}"
            : "+&v"(words), "+Yk"(wanted)
#else
    vint wanted = splat_integer(-1);
    __asm__("vpgatherdd %1, (%3,%2,2), %0"
            : "+&x"(words), "+&x"(wanted)
#endif
            : "x"(index & 0xffff), "r"(table), "m"(*(const u8(*)[2 * 65536 + 2])table));
    return words;
}

#else
INLINE vint look_up_16(Table table, vint index) {
    union {
        vint vector;
        i32 lane[LANES];
    } each = {index & 0xffff};
    UNROLLED for (int i = 0; i < LANES; i++) each.lane[i] = ((GLOBAL const i16 *)table)[each.lane[i]];
    return each.vector;
}
#endif
