/* In the place of PyTorch's fused CPU kernel and its backward pass. They run without the GIL. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "activation.h"
#include "aten.h"
#include "context.h"
#include "dispatch/api/context.h"
#include "short.h"
#include "small_calls.h"

static const struct aten *const aten = &lowtri_aten;
static const struct package *const package = &lowtri_activation.package;

/* ---- Arguments and results ------------------------------------------------------------------- */

enum { MOST_INPUTS = 6, MOST_RESULTS = 3 };

/* Both kernels take some tensors, and then dropout_p, is_causal, attn_mask and scale. */
struct invocation {
    aten_tensor *inputs[MOST_INPUTS], *mask, *results[MOST_RESULTS];
    double dropout, scale;
    bool is_causal, has_mask, has_scale;
    lowtri_error failure; /* its message is empty until something fails */
};

static boxed take_optional(boxed value) {
    if (!value.optional) return value;
    const boxed content = *value.optional;
    aten->delete_box(value.optional);
    return content;
}

static void unbox(struct invocation *call, const boxed *stack, int input_count) {
    const boxed *options = stack + input_count;
    *call = (struct invocation){.dropout = options[0].real,
                                .is_causal = options[1].flag,
                                .has_scale = options[3].optional != NULL};
    call->mask = take_optional(options[2]).tensor;
    call->has_mask = lowtri_aten_is_defined(call->mask);
    call->scale = take_optional(options[3]).real;
    for (int i = 0; i < input_count; i++) call->inputs[i] = stack[i].tensor;
}

static void delete_tensors(aten_tensor **tensors, int count) {
    for (int i = 0; i < count; i++) {
        if (tensors[i]) aten->delete_tensor(tensors[i]);
        tensors[i] = NULL;
    }
}

static bool has_failed(const struct invocation *call) {
    return call->failure.message[0];
}

static void fail(struct invocation *call, const char *message) {
    PyOS_snprintf(call->failure.message, sizeof call->failure.message, "%s",
                  message ? message : "PyTorch's fused attention failed");
}

static void check_stock(struct invocation *call, int32_t status) {
    if (status) fail(call, aten->last_error ? aten->last_error() : NULL);
}

static void finish(struct invocation *call, boxed *stack, int result_count) {
    delete_tensors(call->inputs, MOST_INPUTS);
    delete_tensors(&call->mask, 1);
    if (has_failed(call)) aten->check(false, __func__, __FILE__, __LINE__, call->failure.message);
    for (int i = 0; i < result_count; i++) stack[i].tensor = call->results[i];
}

/* Why lowtri cannot take the call, as a reason for hand_back(), or NULL. */
static const char *describe(const struct invocation *call, aten_tensor *const *qkv,
                            struct sdpa *sdpa, lowtri_attention *attention) {
    *sdpa = (struct sdpa){.dropout = call->dropout,
                          .scale = (float)call->scale,
                          .has_mask = call->has_mask,
                          .has_scale = call->has_scale,
                          .is_causal = call->is_causal,
                          .groups_heads = true,
                          .may_go_by_rows = true,
                          .is_fused = true};
    if (!lowtri_aten_outline(qkv[0], &sdpa->q) || !lowtri_aten_outline(qkv[1], &sdpa->k) ||
        !lowtri_aten_outline(qkv[2], &sdpa->v) ||
        (call->has_mask && !lowtri_aten_outline(call->mask, &sdpa->mask)))
        return "layout";
    if (!lowtri_view_is_float(&sdpa->q)) return "dtype";
    if (sdpa->q.rank != AXES || lowtri_view_is_empty(&sdpa->q) || lowtri_view_is_empty(&sdpa->k) ||
        sdpa->q.shape[WIDTH] > LOWTRI_MAX_WIDTH || sdpa->q.shape[WIDTH] != sdpa->v.shape[WIDTH] ||
        sdpa->q.shape[BATCH] != sdpa->k.shape[BATCH])
        return "shape";
    if (!lowtri_describe_sdpa(sdpa, attention)) return "arguments";
    attention->threads = lowtri_aten_threads();
    return NULL;
}

/* Rows with the shape of `model`. */
static bool read_rows(aten_tensor *tensor, const struct view *model, lowtri_tensor *rows) {
    struct view view;
    if (!lowtri_aten_outline(tensor, &view) || view.rank != AXES || view.type != model->type ||
        memcmp(view.shape, model->shape, sizeof view.shape) != 0)
        return false;
    *rows = lowtri_view_as_tensor(&view);
    return true;
}

/* ---- The LSE --------------------------------------------------------------------------------- */

/* PyTorch's node saves nothing of lowtri's but the results. So this follows the LSE in its storage,
 * and tells the backward pass that lowtri ran the forward pass, and at which precision. */
struct lse_trailer {
    char signature[12];
    int32_t precision;
};

static const char signature[12] = "lowtri LSE";

static int64_t row_count(const lowtri_attention *call) {
    return call->batch * call->heads * call->queries;
}

/* As PyTorch has it: tokens ahead of heads, and zero where a row sees nothing. */
static bool export_lse(const lowtri_attention *call, int32_t precision, aten_tensor **lse) {
    struct lse_trailer trailer = {.precision = precision};
    memcpy(trailer.signature, signature, sizeof signature);
    const int64_t length = row_count(call) + (int64_t)(sizeof trailer / sizeof(float)), step = 1;
    const int64_t shape[] = {call->batch, call->heads, call->queries};
    const int64_t strides[] = {call->queries * call->heads, 1, call->heads};
    aten_tensor *storage = NULL;
    char *data;
    const bool exists =
        !aten->empty(1, &length, &step, aten->float32(), aten->cpu(), 0, &storage) &&
        !aten->data(storage, &data) && !aten->reinterpret(storage, 3, shape, strides, 0, lse);
    delete_tensors(&storage, 1);
    if (!exists) return false;
    float *theirs = (float *)data;
    for (int64_t sequence = 0; sequence < call->batch; sequence++) {
        const float *ours = call->lse + sequence * strides[0];
        for (int64_t query = 0; query < call->queries; query++) {
            for (int64_t head = 0; head < call->heads; head++) {
                const float sum = ours[head * call->queries + query];
                *theirs++ = sum == -INFINITY ? 0 : sum;
            }
        }
    }
    memcpy(theirs, &trailer, sizeof trailer);
    return true;
}

/* Takes the precision from an LSE that export_lse made for such a call. False for any other. */
static bool recognise_lse(aten_tensor *lse, struct view *view, lowtri_attention *call) {
    const int64_t shape[AXES] = {1, call->batch, call->heads, call->queries};
    const int64_t value_bytes = row_count(call) * (int64_t)sizeof(float);
    struct lse_trailer trailer;
    int64_t offset, bytes;
    if (!lowtri_aten_outline(lse, view) || view->type != LOWTRI_F32 ||
        memcmp(view->shape, shape, sizeof shape) != 0 || aten->storage_offset(lse, &offset) ||
        aten->storage_bytes(lse, &bytes) || offset != 0 ||
        bytes != value_bytes + (int64_t)sizeof trailer)
        return false;
    memcpy(&trailer, view->data + value_bytes, sizeof trailer);
    call->precision = trailer.precision;
    return memcmp(trailer.signature, signature, sizeof signature) == 0;
}

static void import_lse(const struct view *theirs, const lowtri_attention *call) {
    float *ours = call->lse;
    for (int64_t sequence = 0; sequence < call->batch; sequence++) {
        for (int64_t head = 0; head < call->heads; head++) {
            const char *sums =
                theirs->data + sequence * theirs->strides[1] + head * theirs->strides[2];
            for (int64_t query = 0; query < call->queries; query++)
                memcpy(ours++, sums + query * theirs->strides[3], sizeof *ours);
        }
    }
}

/* ---- Questions for Python -------------------------------------------------------------------- */

static void keep_python_error(struct invocation *call) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (!type) return;
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *text = PyObject_Repr(error);
    fail(call, text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL);
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
}

/* For a call that front.c has not seen. A log or a `with` block keeps the package's answer alive.
 */
static lowtri_context *choose_context(struct invocation *call) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    lowtri_context *context;
    if (!lowtri_call_may_repeat() && lowtri_all_hold(package->no_context_is_entered)) {
        context = lowtri_activated_context();
    } else {
        PyObject *answer = PyObject_CallNoArgs(package->fused_context);
        context = answer && answer != Py_False ? lowtri_context_in(answer) : NULL;
        Py_XDECREF(answer);
    }
    keep_python_error(call);
    PyGILState_Release(gil);
    return context;
}

static void hand_back(struct invocation *call, const char *reason) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_XDECREF(PyObject_CallFunction(package->hand_back, "s", reason));
    keep_python_error(call);
    PyGILState_Release(gil);
}

/* ---- The kernels ----------------------------------------------------------------------------- */

static bool new_rows(const struct view *model, bool token_major, aten_tensor **result) {
    const int64_t *shape = model->shape, row = shape[WIDTH];
    const int64_t strides[AXES] = {shape[HEADS] * shape[TOKENS] * row,
                                   token_major ? row : shape[TOKENS] * row,
                                   token_major ? shape[HEADS] * row : row, 1};
    const int32_t dtype = model->type == LOWTRI_F32   ? aten->float32()
                          : model->type == LOWTRI_F16 ? aten->float16()
                                                      : aten->bfloat16();
    return !aten->empty(AXES, shape, strides, dtype, aten->cpu(), 0, result);
}

static bool empty_like(aten_tensor *model, const struct view *seen, aten_tensor **result) {
    for (int token_major = 0; token_major <= 1; token_major++) {
        if (lowtri_view_is_dense(seen, token_major)) return new_rows(seen, token_major, result);
    }
    boxed stack[6] = {0}; /* the model, and five options that are None */
    if (aten->share(model, &stack[0].tensor) || aten->call("aten::empty_like", "", stack))
        return false;
    *result = stack[0].tensor;
    return true;
}

static bool attend(struct invocation *call, const struct sdpa *sdpa, lowtri_attention *attention,
                   lowtri_context *context) {
    attention->lse = malloc((size_t)row_count(attention) * sizeof(float));
    const bool is_done =
        attention->lse && empty_like(call->inputs[0], &sdpa->q, &call->results[0]) &&
        read_rows(call->results[0], &sdpa->q, &attention->out) &&
        lowtri_run_sdpa(context, sdpa, attention, NULL) &&
        export_lse(attention, (int32_t)lowtri_context_precision(context), &call->results[1]);
    free(attention->lse);
    return is_done;
}

static bool serve_forward(struct invocation *call) {
    struct errand *errand = lowtri_errand;
    if (errand) errand->has_arrived = true;
    if (errand && !errand->context) return false;

    struct sdpa sdpa;
    lowtri_attention attention;
    const char *obstacle = describe(call, call->inputs, &sdpa, &attention);
    if (!obstacle && !errand && fused_forward_is_small(&sdpa)) {
        lowtri_activation.small += lowtri_activation.is_on;
        return false;
    }
    if (!obstacle) {
        lowtri_context *context = errand ? errand->context : choose_context(call);
        if (!context) return false;
        if (attend(call, &sdpa, &attention, context)) return true;
    }
    if (lowtri_activation.is_on) hand_back(call, obstacle ? obstacle : "arguments");
    return false;
}

/* With tokens ahead of heads, as compiled graphs expect it. */
static bool new_gradient(const struct view *input, aten_tensor **gradient, lowtri_tensor *rows) {
    return new_rows(input, true, gradient) && read_rows(*gradient, input, rows);
}

/* The gradient of a sum is one number, broadcast. The library takes no row like that. */
static bool read_d_out(aten_tensor **d_out, const struct view *q, lowtri_tensor *rows) {
    if (!read_rows(*d_out, q, rows)) return false;
    if (rows->element_stride != 0) return true;
    aten_tensor *copy;
    if (aten->clone(*d_out, &copy)) return false;
    aten->delete_tensor(*d_out);
    *d_out = copy;
    return read_rows(copy, q, rows);
}

enum { D_OUT, QKV, OUT = QKV + 3, LSE };

/* On or off, it goes to the kernel that ran the forward pass. */
static bool serve_backward(struct invocation *call) {
    aten_tensor **in = call->inputs, **results = call->results;
    struct sdpa sdpa;
    struct view lse;
    lowtri_attention attention;
    if (describe(call, in + QKV, &sdpa, &attention) || !recognise_lse(in[LSE], &lse, &attention))
        return false;
    if (fused_backward_is_small(sizes_of(&sdpa)) && !lowtri_is_short(&attention, true)) {
        lowtri_activation.small++;
        return false;
    }
    lowtri_gradients gradients = {.size = sizeof gradients};
    attention.lse = malloc((size_t)row_count(&attention) * sizeof(float));
    if (attention.lse) import_lse(&lse, &attention);
    const bool is_done = attention.lse && read_rows(in[OUT], &sdpa.q, &attention.out) &&
                         read_d_out(&in[D_OUT], &sdpa.q, &gradients.d_out) &&
                         new_gradient(&sdpa.q, &results[0], &gradients.d_q) &&
                         new_gradient(&sdpa.k, &results[1], &gradients.d_k) &&
                         new_gradient(&sdpa.v, &results[2], &gradients.d_v) &&
                         lowtri_run_sdpa(package->backward_context, &sdpa, &attention, &gradients);
    free(attention.lse);
    if (!is_done) hand_back(call, "arguments");
    return is_done;
}

/* Counts a served call. True if PyTorch's kernel must compute it instead. */
static bool is_left_over(struct invocation *call, bool is_served) {
    if (is_served)
        lowtri_activation.served++;
    else
        delete_tensors(call->results, MOST_RESULTS);
    return !is_served && !has_failed(call);
}

static void forward(boxed *stack, uint64_t argument_count, uint64_t result_count) {
    struct invocation call;
    unbox(&call, stack, (int)argument_count - 4);
    aten_tensor **in = call.inputs, **results = call.results;
    if (is_left_over(&call, serve_forward(&call)))
        check_stock(&call,
                    aten->forward(in[0], in[1], in[2], call.dropout, call.is_causal,
                                  call.has_mask ? &call.mask : NULL,
                                  call.has_scale ? &call.scale : NULL, results, results + 1));
    finish(&call, stack, (int)result_count);
}

static void backward(boxed *stack, uint64_t argument_count, uint64_t result_count) {
    struct invocation call;
    unbox(&call, stack, (int)argument_count - 4);
    aten_tensor **in = call.inputs, **results = call.results;
    if (is_left_over(&call, serve_backward(&call)))
        check_stock(&call, aten->backward(in[0], in[1], in[2], in[3], in[4], in[5], call.dropout,
                                          call.is_causal, call.has_mask ? &call.mask : NULL,
                                          call.has_scale ? &call.scale : NULL, results, results + 1,
                                          results + 2));
    finish(&call, stack, (int)result_count);
}

static aten_library *library;

bool lowtri_register_fused_kernels(void) {
    return !aten->open_library("aten", "CPU", __FILE__, __LINE__, &library) &&
           !aten->add_kernel(library, "_scaled_dot_product_flash_attention_for_cpu", forward) &&
           !aten->add_kernel(library, "_scaled_dot_product_flash_attention_for_cpu_backward",
                             backward);
}

void lowtri_unregister_fused_kernels(void) {
    if (library) aten->close_library(library);
    library = NULL;
}
