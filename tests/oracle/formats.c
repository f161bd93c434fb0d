#include "tests/oracle/formats.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/oracle/scene.h"

struct small_float {
    int fraction_bits, exponent_bias;
    unsigned sign, largest; /* bit patterns */
    bool has_infinity;      /* without one, large values saturate */
};

static const struct small_float small_floats[] = {
    [LOWTRI_F16] = {10, 15, 0x8000, 0x7bff, true},
    [LOWTRI_BF16] = {7, 127, 0x8000, 0x7f7f, true},
    [LOWTRI_FP8] = {3, 7, 0x80, 0x7e, false},
};

static double power_of_two(int exponent) {
    const union {
        uint64_t bits;
        double value;
    } power = {(uint64_t)(exponent + 1023) << 52};
    return power.value;
}

static double decode(lowtri_type type, const uint8_t *bytes) {
    const struct small_float *format = &small_floats[type];
    const unsigned bits = type == LOWTRI_FP8 ? bytes[0] : bytes[0] | bytes[1] << 8;
    const unsigned size = bits & (format->sign - 1);
    const double sign = bits & format->sign ? -1 : 1;
    if (size > format->largest)
        return format->has_infinity && size == format->largest + 1 ? sign * INFINITY : NAN;
    /* Subnormals share the scale of the first binade. */
    const int field = (int)size >> format->fraction_bits, binade = field ? field - 1 : 0;
    return sign * (size - (binade << format->fraction_bits)) *
           power_of_two(binade + 1 - format->exponent_bias - format->fraction_bits);
}

bool leaves_out_subnormals(void) {
    return getenv("LOWTRI_TEST_NO_SUBNORMALS") != NULL;
}

bool is_left_out(lowtri_type type, double value) {
    if (type != LOWTRI_F16 && type != LOWTRI_FP8) return false;
    return value != 0 && fabs(value) < power_of_two(1 - small_floats[type].exponent_bias) &&
           leaves_out_subnormals();
}

static void encode(lowtri_type type, uint8_t *bytes, float value) {
    const struct small_float *format = &small_floats[type];
    unsigned bits = format->largest + format->has_infinity;
    if (isnan(value)) {
        bits = format->sign - 1;
    } else if (isfinite(value)) {
        const int lowest = 1 - format->exponent_bias, own = value != 0 ? ilogbf(value) : lowest;
        const int exponent = own > lowest ? own : lowest;
        const unsigned size =
            ((exponent - lowest) << format->fraction_bits) +
            (unsigned)lrint(fabsf(value) * power_of_two(format->fraction_bits - exponent));
        if (size < bits) bits = size;
        if (is_left_out(type, value)) bits = 0;
    }
    if (signbit(value)) bits |= format->sign;
    bytes[0] = (uint8_t)bits;
    if (type != LOWTRI_FP8) bytes[1] = (uint8_t)(bits >> 8);
}

static const int levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                             1,    13,   25,  38,  53,  69,  89,  113}; /* of iq4_nl */

static bool has_minimum(lowtri_type type) {
    return type == LOWTRI_Q4_1 || type == LOWTRI_Q5_1;
}

static int code_count(lowtri_type type) {
    return type == LOWTRI_Q5_0 || type == LOWTRI_Q5_1 ? 32 : 16;
}

/* A block starts with an f16 scale, and perhaps an f16 minimum. It ends with 16 bytes that hold the
 * low bits of codes i and i + 16. Any fifth bits are in the four bytes before those. */
static int code_at(lowtri_type type, const uint8_t *block, int64_t i) {
    const uint8_t *nibbles = block + stored_unit_bytes(type) - 16;
    const int fifth = code_count(type) == 32 ? nibbles[i / 8 - 4] >> i % 8 & 1 : 0;
    return fifth << 4 | (nibbles[i % 16] >> (i / 16 * 4) & 15);
}

static void put_code(lowtri_type type, uint8_t *block, int i, int code) {
    uint8_t *nibbles = block + stored_unit_bytes(type) - 16;
    nibbles[i % 16] |= (code & 15) << (i / 16 * 4);
    if (code >= 16) nibbles[i / 8 - 4] |= 1 << i % 8;
}

static double decode_block(lowtri_type type, const uint8_t *block, int64_t i) {
    const double scale = decode(LOWTRI_F16, block);
    if (type == LOWTRI_Q8_0) return scale * (int8_t)block[2 + i];
    const int code = code_at(type, block, i), zero = code_count(type) / 2;
    if (has_minimum(type)) return (float)(scale * code + decode(LOWTRI_F16, block + 2));
    return scale * (type == LOWTRI_IQ4_NL ? levels[code] : code - zero);
}

/* Returns the scale that fits the chosen levels best. */
static float encode_levels(uint8_t *block, const float *values, float extreme) {
    if (fabsf(extreme) < 1e-15f) return 0;
    float products = 0, squares = 0;
    for (int i = 0; i < BLOCK; i++) {
        const float x = values[i], steps = x * (1 / (extreme / -127));
        int code = 0;
        while (code < 15 && 2 * steps >= (float)(levels[code] + levels[code + 1])) code++;
        put_code(LOWTRI_IQ4_NL, block, i, code);
        products += x * x * (float)levels[code] * x;
        squares += x * x * (float)levels[code] * (float)levels[code];
    }
    return products / squares;
}

static void encode_block(lowtri_type type, uint8_t *block, const float *values) {
    float extreme = 0, least = INFINITY, most = -INFINITY;
    for (int i = 0; i < BLOCK; i++) {
        if (fabsf(values[i]) > fabsf(extreme)) extreme = values[i];
        least = fminf(least, values[i]);
        most = fmaxf(most, values[i]);
    }
    memset(block, 0, stored_unit_bytes(type));
    if (type == LOWTRI_IQ4_NL) {
        encode(LOWTRI_F16, block, encode_levels(block, values, extreme));
        return;
    }
    const float top = (float)code_count(type) - 1, zero = has_minimum(type) ? 0 : (top + 1) / 2;
    const float scale = type == LOWTRI_Q8_0 ? fabsf(extreme) / 127
                        : has_minimum(type) ? (most - least) / top
                                            : extreme / -zero;
    const float inverse = scale != 0 ? 1 / scale : 0;
    encode(LOWTRI_F16, block, scale);
    if (has_minimum(type)) encode(LOWTRI_F16, block + 2, least);
    for (int i = 0; i < BLOCK; i++) {
        const float steps = (has_minimum(type) ? values[i] - least : values[i]) * inverse;
        if (type == LOWTRI_Q8_0)
            block[2 + i] = (uint8_t)lroundf(steps);
        else
            put_code(type, block, i, (int)fminf(top, steps + (zero + 0.5f)));
    }
}

bool is_blocked(lowtri_type type) {
    return stored_unit_bytes(type) > 4;
}

int64_t stored_unit_bytes(lowtri_type type) {
    static const int64_t bytes[] = {
        [LOWTRI_F32] = 4,   [LOWTRI_F16] = 2,   [LOWTRI_BF16] = 2,   [LOWTRI_Q8_0] = 34,
        [LOWTRI_Q4_0] = 18, [LOWTRI_FP8] = 1,   [LOWTRI_BOOL] = 1,   [LOWTRI_Q4_1] = 20,
        [LOWTRI_Q5_0] = 22, [LOWTRI_Q5_1] = 24, [LOWTRI_IQ4_NL] = 18};
    return bytes[type];
}

int64_t unit_count(lowtri_type type, int64_t elements) {
    return is_blocked(type) ? elements / BLOCK : elements;
}

double load(struct line line, int64_t index) {
    const uint8_t *unit = line.data + unit_count(line.type, index) * line.stride;
    if (is_blocked(line.type)) return decode_block(line.type, unit, index % BLOCK);
    switch (line.type) {
    case LOWTRI_F32: return *(const float *)unit;
    case LOWTRI_BOOL: return *unit != 0;
    default: return decode(line.type, unit);
    }
}

void store(struct line line, const float *values, int64_t count) {
    for (int64_t i = 0; i < unit_count(line.type, count); i++) {
        uint8_t *unit = line.data + i * line.stride;
        if (is_blocked(line.type))
            encode_block(line.type, unit, values + i * BLOCK);
        else if (line.type == LOWTRI_F32)
            memcpy(unit, &values[i], sizeof *values);
        else if (line.type == LOWTRI_BOOL)
            *unit = (uint8_t)values[i];
        else
            encode(line.type, unit, values[i]);
    }
}

void fill(struct line line, float value, int64_t count) {
    float values[LOWTRI_MAX_WIDTH] = {0};
    for (int64_t i = 0; i < count; i++) values[i] = value;
    store(line, values, count);
}

void blank(struct line line, int64_t count) {
    for (int64_t i = 0; i < unit_count(line.type, count); i++)
        memset(line.data + i * line.stride, BLANK, stored_unit_bytes(line.type));
}

double rounded(lowtri_type type, float value) {
    float storage = 0;
    const struct line line = {(uint8_t *)&storage, 0, type};
    store(line, &value, 1);
    return load(line, 0);
}
