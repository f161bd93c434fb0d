#include "dispatch/validate/tensor.h"

#include <inttypes.h>
#include <math.h>

/* More than any address space holds, and small enough that sums of offsets cannot overflow. */
#define MAX_SPAN_BYTES (INT64_C(1) << 57)

lowtri_status lowtri_check_count(const char *name, int64_t value, int64_t least, int64_t most,
                                 lowtri_error *error) {
    if (value >= least && value <= most) return LOWTRI_OK;
    return REFUSE(error, "%s is %" PRId64 "; it must be from %" PRId64 " to %" PRId64, name, value,
                  least, most);
}

static lowtri_status check_type(const char *name, int32_t type, int types, int64_t width,
                                lowtri_error *error) {
    if (type < 0 || type >= TYPE_COUNT || !(types >> type & 1))
        return REFUSE(error, "%s.type is %d; it must be %s", name, type,
                      lowtri_list_names(names_of_types(types).names, TYPE_COUNT, "").text);
    if (is_quantised(type) && width % QUANT_BLOCK != 0)
        return REFUSE(error,
                      "%s is quantised, so its width of %" PRId64 " must be a multiple of %d", name,
                      width, QUANT_BLOCK);
    return LOWTRI_OK;
}

lowtri_tensor lowtri_with_strides(lowtri_tensor tensor, struct extents extents) {
    if (tensor.layout == LOWTRI_STRIDED) return tensor;
    const bool head_major = tensor.layout != LOWTRI_TOKEN_MAJOR;
    const int64_t row = bytes_in(tensor.type, extents.width);
    tensor.layout = LOWTRI_STRIDED;
    tensor.batch_stride = extents.heads * extents.tokens * row;
    tensor.head_stride = head_major ? extents.tokens * row : row;
    tensor.token_stride = head_major ? row : extents.heads * row;
    tensor.element_stride = unit_bytes(tensor.type);
    return tensor;
}

static lowtri_status check_layout(const char *name, const lowtri_tensor *tensor,
                                  struct extents extents, lowtri_error *error) {
    if (tensor->layout == LOWTRI_STRIDED) return LOWTRI_OK;
    if (tensor->layout < 0 || tensor->layout > LOWTRI_HEAD_MAJOR)
        return REFUSE(error, "%s.layout is %d, which is no lowtri_layout", name, tensor->layout);
    if (tensor->batch_stride || tensor->head_stride || tensor->token_stride ||
        tensor->element_stride)
        return REFUSE(error, "%s has strides, so %s.layout must be LOWTRI_STRIDED", name, name);
    const int64_t rows = max64(extents.heads, 1) * max64(extents.tokens, 1);
    int64_t bytes = 0;
    if (__builtin_mul_overflow(rows, bytes_in(tensor->type, extents.width), &bytes))
        return REFUSE(error, "%s is too large: its size in bytes overflows", name);
    return LOWTRI_OK;
}

static lowtri_status measure(lowtri_tensor *tensor, struct footprint *footprint,
                             lowtri_error *error) {
    static const char *const axes[AXES] = {"batch", "head", "token", "element"};
    const char *name = footprint->name;
    int64_t *strides[AXES] = {&tensor->batch_stride, &tensor->head_stride, &tensor->token_stride,
                              &tensor->element_stride};
    const int64_t alignment = unit_alignment(tensor->type);
    const uintptr_t address = (uintptr_t)tensor->data;
    if (!address) return REFUSE(error, "%s.data is NULL", name);
    if (address & (uintptr_t)(alignment - 1))
        return REFUSE(error, "%s.data is %p, which is not aligned to %" PRId64 " bytes", name,
                      tensor->data, alignment);

    uintptr_t below = 0, above = (uintptr_t)footprint->unit;
    for (int axis = 0; axis < AXES; axis++) {
        if (footprint->counts[axis] == 1) *strides[axis] = axis == AXES - 1 ? footprint->unit : 0;
        const int64_t stride = *strides[axis];
        int64_t span = 0;
        if (__builtin_mul_overflow(stride, footprint->counts[axis] - 1, &span) ||
            span > MAX_SPAN_BYTES || span < -MAX_SPAN_BYTES ||
            (span < 0 && below + (uintptr_t)-span > address))
            return REFUSE(error,
                          "%s is too large: %" PRId64 " entries with a %s_stride of %" PRId64
                          " overflow the address space",
                          name, footprint->counts[axis], axes[axis], stride);
        if (stride & (alignment - 1))
            return REFUSE(error, "%s.%s_stride is %" PRId64 ", not a multiple of %" PRId64 " bytes",
                          name, axes[axis], stride, alignment);
        footprint->strides[axis] = stride < 0 ? -stride : stride;
        if (span < 0)
            below += (uintptr_t)-span;
        else
            above += (uintptr_t)span;
    }
    const int64_t step = footprint->strides[AXES - 1];
    if (step != 0 && step < footprint->unit)
        return REFUSE(error, "%s.element_stride is %" PRId64 ", but a block has %" PRId64 " bytes",
                      name, tensor->element_stride, footprint->unit);
    footprint->begin = address - below;
    footprint->end = address + above;
    return LOWTRI_OK;
}

lowtri_status lowtri_add_tensor(struct operands *operands, const char *name, lowtri_tensor *tensor,
                                struct extents extents, int types, enum access access,
                                lowtri_error *error) {
    TRY(check_type(name, tensor->type, types, extents.width, error));
    TRY(check_layout(name, tensor, extents, error));
    if (!extents.batch || !extents.heads || !extents.tokens || !extents.width) {
        *tensor = (lowtri_tensor){.type = tensor->type, .layout = LOWTRI_STRIDED};
        return LOWTRI_OK;
    }
    *tensor = lowtri_with_strides(*tensor, extents);
    struct footprint *footprint = &operands->footprints[operands->count++];
    *footprint = (struct footprint){
        .name = name,
        .unit = unit_bytes(tensor->type),
        .counts = {extents.batch, extents.heads, extents.tokens,
                   units_in(tensor->type, extents.width)},
        .is_output = access == WRITTEN,
    };
    return measure(tensor, footprint, error);
}

lowtri_status lowtri_add_rows(struct operands *operands, const char *name, lowtri_tensor *tensor,
                              struct extents extents, bool is_packed, int types, enum access access,
                              lowtri_error *error) {
    const bool has_layout = tensor->layout != LOWTRI_LAYOUT_UNSET;
    TRY(lowtri_add_tensor(operands, name, tensor, extents, types, access, error));
    if (!tensor->data) return LOWTRI_OK; /* it is empty */
    if (!tensor->element_stride)
        return REFUSE(error,
                      "%s.element_stride is 0, which would repeat each row's first element; set it "
                      "to %" PRId64 ", or make the tensor with lowtri_strided",
                      name, (int64_t)unit_bytes(tensor->type));
    if (is_packed && extents.heads > 1 && !has_layout)
        return REFUSE(error,
                      "%s is packed, so %s.layout must be set: LOWTRI_TOKEN_MAJOR for "
                      "[tokens][heads][width], as lowtri_packed gives, or LOWTRI_HEAD_MAJOR for "
                      "[heads][tokens][width]",
                      name, name);
    return LOWTRI_OK;
}

lowtri_status lowtri_add_array(struct operands *operands, const char *name, const void *array,
                               int64_t rows, int64_t columns, enum access access,
                               lowtri_error *error) {
    if (!array) return LOWTRI_OK;
    return lowtri_add_tensor(operands, name, &(lowtri_tensor){.data = array},
                             (struct extents){rows, 1, 1, columns}, FLOAT_TYPES, access, error);
}

/* Each axis must step over all that the axes with smaller strides span. */
static bool overlaps_itself(const struct footprint *footprint) {
    for (int axis = 0; axis < AXES; axis++) {
        if (footprint->counts[axis] == 1) continue;
        int64_t inner_span = footprint->unit;
        for (int other = 0; other < AXES; other++) {
            if (other != axis && footprint->strides[other] <= footprint->strides[axis])
                inner_span += footprint->strides[other] * (footprint->counts[other] - 1);
        }
        if (footprint->strides[axis] < inner_span) return true;
    }
    return false;
}

/* How far the bytes reach past `begin` once whole periods are ignored. */
static int64_t span_modulo(const struct footprint *footprint, int64_t period) {
    int64_t span = footprint->unit;
    for (int axis = 0; axis < AXES; axis++)
        span += footprint->strides[axis] % period * (footprint->counts[axis] - 1);
    return span;
}

/* Slices of one fused buffer interleave without touching: within some stride, they keep apart. */
static bool overlap(const struct footprint *a, const struct footprint *b) {
    if (a->end <= b->begin || b->end <= a->begin) return false;
    for (int axis = 0; axis < AXES; axis++) {
        const int64_t period = a->strides[axis];
        if (period == 0) continue;
        const int64_t gap = ((int64_t)(b->begin - a->begin) % period + period) % period;
        if (span_modulo(a, period) <= gap && span_modulo(b, period) <= period - gap) return false;
    }
    return true;
}

lowtri_status lowtri_check_overlaps(const struct operands *operands, lowtri_error *error) {
    for (int i = 0; i < operands->count; i++) {
        const struct footprint *output = &operands->footprints[i];
        if (!output->is_output) continue;
        if (overlaps_itself(output))
            return REFUSE(error, "%s is an output, but its strides make it overlap itself",
                          output->name);
        for (int j = 0; j < operands->count; j++) {
            if (i != j && overlap(output, &operands->footprints[j]))
                return REFUSE(error, "%s is an output, but it overlaps %s", output->name,
                              operands->footprints[j].name);
        }
    }
    return LOWTRI_OK;
}

lowtri_status lowtri_check_finite(const char *name, const float *values, int64_t count,
                                  bool allows_minus_infinity, lowtri_error *error) {
    for (int64_t i = 0; values && i < count; i++) {
        if (!isfinite(values[i]) && !(allows_minus_infinity && values[i] < 0))
            return REFUSE(error, "%s[%" PRId64 "] is %g; it must be finite", name, i,
                          (double)values[i]);
    }
    return LOWTRI_OK;
}
