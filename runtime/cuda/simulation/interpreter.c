/* Runs PTX that programs.py has decoded.

   Each thread runs until it must wait, so that a missing barrier gives stale values in one of the two orders.
   Every access is checked against the live allocations, and for its alignment. */

#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t u64;
typedef int64_t i64;

/* OPERATIONS, FLAGS and PROBLEMS come from the command line. */
enum { OPERATIONS };
enum { FLAGS };
enum { PROBLEMS };
enum { UNSIGNED, SIGNED, FLOAT };
enum { GENERIC, SHARED, LOCAL, PARAMETER, GLOBAL };
enum { READY, AT_BARRIER, IN_WARP, DONE };

typedef struct {
    i64 operation, flags, kind, bits, from_kind, from_bits, space, count, guard, negated, offset, d[4], s[4];
} Instruction;

typedef struct {
    u64 *registers;
    char *local, *shared;
    i64 next, state, carry, mask;
} Thread;

typedef struct {
    Instruction *code;
    u64 *constants, *regions;
    char *parameters;
    i64 region_count, registers, local_bytes, shared_bytes, blocks, threads, together, backward, budget;
    i64 failed_at, address;
} Launch;

#define HAS(flag) (in->flags >> flag & 1)
#define VALUE(t, n) ((n) < 0 ? run->constants[~(n)] : (t)->registers[n])

static u64 widened(u64 value, i64 kind, i64 bits) {
    int spare = 64 - bits;
    return kind == SIGNED ? (u64)((i64)(value << spare) >> spare) : value << spare >> spare;
}

static double real(u64 value, i64 bits) {
    union { u64 u; double d; float f; } cell = {value};
    return bits == 32 ? cell.f : cell.d;
}

static u64 stored(double value, i64 bits) {
    union { u64 u; double d; float f; } cell = {0};
    if (bits == 32) cell.f = value; else cell.d = value;
    return cell.u;
}

static int compared(Instruction *in, int less, int equal, int unordered) {
    if (unordered) return HAS(UNORDERED);
    return less ? HAS(LESS) : equal ? HAS(EQUAL) : HAS(GREATER);
}

static u64 on_floats(Instruction *in, u64 x, u64 y, u64 z) {
    int mode = HAS(RZ) ? FE_TOWARDZERO : HAS(RM) ? FE_DOWNWARD : HAS(RP) ? FE_UPWARD : 0;
    double a = real(x, in->bits), b = real(y, in->bits), c = real(z, in->bits), r = 0;
    u64 sign = 1ull << (in->bits - 1);
    if (mode) fesetround(mode);
    switch (in->operation) {
    case ADD: r = a + b; break;
    case SUB: r = a - b; break;
    case MUL: r = a * b; break;
    case DIV: r = a / b; break;
    case FMA: r = in->bits == 32 ? fmaf(a, b, c) : fma(a, b, c); break;
    case MIN: r = fmin(a, b); break;
    case MAX: r = fmax(a, b); break;
    case SQRT: r = sqrt(a); break;
    case RSQRT: r = 1 / sqrt(a); break;
    case RCP: r = 1 / a; break;
    case EX2: r = exp2(a); break;
    case LG2: r = log2(a); break;
    case ABS: return x & ~sign;
    case NEG: return x ^ sign;
    case COPYSIGN: return (x & sign) | (y & ~sign);
    case SETP: return compared(in, a < b, a == b, a != a || b != b);
    default: abort();
    }
    u64 result = stored(r, in->bits);
    if (mode) fesetround(FE_TONEAREST);
    return result;
}

static u64 on_integers(Instruction *in, Thread *t, u64 x, u64 y, u64 z, u64 w) {
    int bits = in->bits, is_signed = in->kind == SIGNED;
    u64 a = widened(x, in->kind, bits), b = widened(y, in->kind, bits), amount = (uint32_t)y;
    __int128 p = is_signed ? (__int128)(i64)a : a, q = is_signed ? (__int128)(i64)b : b;
    unsigned __int128 total;
    switch (in->operation) {
    case ADD: case ADDC: total = (unsigned __int128)widened(x, UNSIGNED, bits) + widened(y, UNSIGNED, bits); break;
    case SUB: case SUBC: total = (unsigned __int128)widened(x, UNSIGNED, bits) - widened(y, UNSIGNED, bits); break;
    case MUL: case MAD: case MADC:
        total = (unsigned __int128)p * q >> (HAS(HI) ? bits : 0);
        if (HAS(WIDE)) return total + z;
        total = (unsigned __int128)widened(total, UNSIGNED, bits) + widened(z, UNSIGNED, bits);
        break;
    case DIV: return q ? p / q : -1;
    case REM: return q ? p % q : -1;
    case MIN: return p < q ? a : b;
    case MAX: return p < q ? b : a;
    case ABS: return p < 0 ? -a : a;
    case NEG: return -a;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case NOT: return bits == 1 ? !a : ~a;
    case SHL: return amount < bits ? a << amount : 0;
    case SHR: return p >> (amount < bits ? amount : bits);
    case SHF: return HAS(LEFT) ? (b << 32 | a) << (z & 31) >> 32 : (b << 32 | a) >> (z & 31);
    case CLZ: return a ? __builtin_clzll(a) - (64 - bits) : bits;
    case BFE: return z & 255 ? widened(p >> (y & 255), in->kind, z & 255) : 0;
    case BFI: total = (((unsigned __int128)1 << (w & 255)) - 1) << (z & 255); return (b & ~total) | (a << (z & 255) & total);
    case PRMT:
        w = 0;
        for (int n = 0; n < 4; n++) {
            u64 byte = (b << 32 | a) >> 8 * (z >> 4 * n & 7) & 255;
            w |= (z >> 4 * n & 8 ? (byte & 128 ? 255 : 0) : byte) << 8 * n;
        }
        return w;
    case DP2A: case DP4A:
        for (int n = 0, each = in->operation == DP2A ? 16 : 8; n < 32 / each; n++)
            z += widened(x >> each * n, in->kind, each) * widened(y >> 8 * (n + 2 * HAS(HI)), in->from_kind, 8);
        return z;
    case SETP: return compared(in, p < q, p == q, 0);
    default: abort();
    }
    if (in->operation == ADDC || in->operation == MADC) total += t->carry;
    if (in->operation == SUBC) total -= t->carry;
    if (HAS(CC)) t->carry = total >> bits & 1;
    return total;
}

static u64 converted(Instruction *in, u64 x) {
    if (in->from_kind != FLOAT) {
        u64 a = widened(x, in->from_kind, in->from_bits);
        if (in->kind != FLOAT) return widened(a, in->kind, in->bits);
        if (in->bits == 32) return stored(in->from_kind == SIGNED ? (float)(i64)a : (float)a, 32);
        return stored(in->from_kind == SIGNED ? (double)(i64)a : (double)a, 64);
    }
    double a = real(x, in->from_bits);
    a = HAS(RNI) ? nearbyint(a) : HAS(RZI) ? trunc(a) : HAS(RMI) ? floor(a) : HAS(RPI) ? ceil(a) : a;
    if (in->kind == FLOAT) return stored(HAS(SAT) ? (a > 1 ? 1 : a > 0 ? a : 0) : a, in->bits);
    int top = in->bits - (in->kind == SIGNED);
    double low = in->kind == SIGNED ? -ldexp(1, top) : 0;
    if (a >= ldexp(1, top)) return ~0ull >> (64 - top);
    return a != a ? 0 : a <= low ? (u64)(i64)low : a < 0 ? (u64)(i64)a : (u64)a;
}

static int within(u64 address, u64 length, void *start, u64 size) {
    return address >= (u64)start && address - (u64)start < size && address - (u64)start + length <= size;
}

static char *located(Launch *run, Thread *t, Instruction *in, u64 length) {
    u64 address = VALUE(t, in->s[0]) + in->offset;
    if (in->space == PARAMETER) return run->parameters + address;
    if (in->space == SHARED) address = (u64)t->shared + (uint32_t)address;
    if (in->space == LOCAL) address += (u64)t->local;
    run->address = address;
    if (address % length) return NULL;
    if (in->space == SHARED || in->space == GENERIC)
        if (within(address, length, t->shared, run->shared_bytes)) return (char *)address;
    if (in->space == LOCAL || in->space == GENERIC)
        if (within(address, length, t->local, run->local_bytes)) return (char *)address;
    for (i64 n = 0; n < run->region_count && (in->space == GENERIC || in->space == GLOBAL); n++)
        if (within(address, length, (void *)run->regions[2 * n], run->regions[2 * n + 1])) return (char *)address;
    return NULL;
}

/* Until the thread waits, ends, or has looked at a cell that another block is to change. */
static int advance(Launch *run, Thread *t) {
    for (;;) {
        Instruction *in = run->code + (run->failed_at = t->next++);
        if (!run->budget--) return TOO_LONG;
        if (in->guard && (t->registers[in->guard] & 1) == in->negated) continue;
        u64 x = VALUE(t, in->s[0]), y = VALUE(t, in->s[1]), z = VALUE(t, in->s[2]), *d = t->registers + in->d[0];
        i64 size = in->bits / 8;
        char *cell;
        switch (in->operation) {
        case MOV: *d = x; break;
        case PACK: *d = 0; for (int n = 0, each = in->bits / in->count; n < in->count; n++)
            *d |= widened(VALUE(t, in->s[n]), UNSIGNED, each) << n * each; break;
        case UNPACK: for (int n = 0, each = in->bits / in->count; n < in->count; n++)
            t->registers[in->d[n]] = widened(x >> n * each, UNSIGNED, each); break;
        case SELP: *d = z & 1 ? x : y; break;
        case CVT: *d = converted(in, x); break;
        case CVTA: *d = x + (HAS(TO) ? -1 : 1) * (u64)(in->space == SHARED ? t->shared : in->space == LOCAL ? t->local : 0); break;
        case BRA: t->next = in->offset; break;
        case CALL: *d = t->next; t->next = in->offset; break;
        case RETURN: t->next = x; break;
        case RET: t->state = DONE; return FINE;
        case MEMBAR: break;
        case PREFETCH: if (!located(run, t, in, 1)) return BAD_ADDRESS; break;
        case BAR: t->state = AT_BARRIER; return FINE;
        case WARP: case SHFL: t->state = IN_WARP; t->mask = (uint32_t)VALUE(t, in->s[in->operation == SHFL ? 3 : 0]); return FINE;
        case LD: case ST:
            if (!(cell = located(run, t, in, size * in->count))) return BAD_ADDRESS;
            for (int n = 0; n < in->count; n++) {
                u64 value = in->operation == ST ? VALUE(t, in->d[n]) : 0;
                if (in->operation == ST) memcpy(cell + n * size, &value, size);
                else memcpy(&value, cell + n * size, size), t->registers[in->d[n]] = widened(value, in->kind, in->bits);
            }
            if (HAS(ACQUIRE)) return FINE;
            break;
        case ATOM:
            if (!(cell = located(run, t, in, 8))) return BAD_ADDRESS;
            x = *(u64 *)cell;
            *(u64 *)cell = HAS(CAS) ? (x == y ? z : x) : x + y;
            *d = x;
            break;
        default: *d = in->kind == FLOAT ? on_floats(in, x, y, z) : on_integers(in, t, x, y, z, VALUE(t, in->s[3]));
        }
    }
}

/* Lets the threads go on that the mask of one names, if all of them are there. */
static int meet_in_warp(Launch *run, Thread *block, i64 number, int *moved) {
    Thread *warp = block + number / 32 * 32, *t = block + number;
    Instruction *in = run->code + (run->failed_at = t->next - 1);
    u64 offered[32];
    if (!(t->mask >> number % 32 & 1)) return BAD_MASK;
    for (int n = 0; n < 32; n++) {
        if (!(t->mask >> n & 1)) continue;
        if (number / 32 * 32 + n >= run->threads) return BAD_MASK;
        if (warp[n].state != IN_WARP || warp[n].next != t->next || warp[n].mask != t->mask) return FINE;
        offered[n] = VALUE(warp + n, in->s[0]);
    }
    for (int n = 0; n < 32; n++) {
        if (!(t->mask >> n & 1)) continue;
        if (in->operation == SHFL) {
            int source = VALUE(warp + n, in->s[1]) & 31;
            if (!(t->mask >> source & 1)) return BAD_MASK;
            warp[n].registers[in->d[0]] = offered[source];
        }
        warp[n].state = READY;
    }
    *moved = 1;
    return FINE;
}

/* A warp goes as far as it can before the next one starts. */
static int take_turns(Launch *run, Thread *block, int *moved, i64 *alive) {
    i64 warps = (run->threads + 31) / 32, waiting = 0;
    for (i64 turn = 0; turn < warps; turn++) {
        i64 first = 32 * (run->backward ? warps - 1 - turn : turn), count = run->threads - first < 32 ? run->threads - first : 32;
        for (int again = 1, problem; again;) {
            again = 0;
            for (i64 n = 0; n < count; n++) {
                i64 number = first + (run->backward ? count - 1 - n : n);
                if (block[number].state != READY) continue;
                *moved = 1;
                if ((problem = advance(run, block + number))) return problem;
            }
            for (i64 n = first; n < first + count; n++)
                if (block[n].state == IN_WARP && (problem = meet_in_warp(run, block, n, &again))) return problem;
        }
    }
    for (i64 n = 0; n < run->threads; n++) {
        *alive += block[n].state != DONE;
        waiting += block[n].state == AT_BARRIER && block[n].next == block[0].next;
    }
    for (i64 n = 0; n < run->threads && waiting == run->threads; n++) block[n].state = READY, *moved = 1;
    return FINE;
}

/* Registers 1 to 4 are the thread, the block, and how many there are of each. */
int simulate(Launch *run) {
    i64 at_once = run->together ? run->blocks : 1, count = at_once * run->threads;
    i64 shared = (run->shared_bytes + 31) / 16 * 16, local = (run->local_bytes + 31) / 16 * 16;
    Thread *threads = calloc(count, sizeof *threads);
    u64 *registers = calloc(count * run->registers, 8);
    char *memory = malloc(at_once * shared + count * local);
    int problem = FINE;
    for (i64 done = 0; done < run->blocks && !problem; done += at_once) {
        memset(memory, 0xFF, at_once * shared + count * local);
        for (i64 n = 0; n < count; n++) {
            u64 *own = registers + n * run->registers, block = done + n / run->threads;
            threads[n] = (Thread){own, memory + at_once * shared + n * local, memory + n / run->threads * shared};
            own[1] = n % run->threads, own[2] = run->backward ? run->blocks - 1 - block : block;
            own[3] = run->threads, own[4] = run->blocks;
        }
        for (i64 alive = 1; alive && !problem;) {
            int moved = 0;
            alive = 0;
            for (i64 block = 0; block < at_once && !problem; block++)
                problem = take_turns(run, threads + block * run->threads, &moved, &alive);
            if (alive && !moved && !problem) problem = DEADLOCK;
        }
    }
    free(threads), free(registers), free(memory);
    return problem;
}
