/* PyTorch's stable C interface. It is looked up as the program runs, so one binary serves every
 * version. Functions that return an int32_t status give zero on success. */
#ifndef LOWTRI_PYTHON_ATEN_H
#define LOWTRI_PYTHON_ATEN_H

#include "view.h"

/* Whoever receives one, as an argument of a kernel or as a result, deletes it. */
typedef struct aten_tensor aten_tensor;
typedef struct aten_library aten_library;

/* A place on a kernel's stack: a number's bits, a tensor, or for an optional NULL or a box. */
typedef union boxed {
    uint64_t bits;
    double real;
    bool flag;
    aten_tensor *tensor;
    union boxed *optional;
} boxed;

typedef void aten_kernel(boxed *stack, uint64_t argument_count, uint64_t result_count);

extern struct aten {
    int32_t (*open_library)(const char *space, const char *key, const char *file, uint32_t line,
                            aten_library **library);
    int32_t (*add_kernel)(aten_library *library, const char *name, aten_kernel *kernel);
    int32_t (*close_library)(aten_library *library);
    int32_t (*call)(const char *name, const char *overload, boxed *stack);
    /* Throws a C++ exception unless `holds`. */
    void (*check)(bool holds, const char *function, const char *file, uint32_t line,
                  const char *message);
    const char *(*last_error)(void); /* NULL before 2.13 */
    bool (*grad_is_enabled)(void);
    int32_t (*thread_count)(uint32_t *count);

    int32_t (*cpu)(void), (*float32)(void), (*float16)(void), (*bfloat16)(void);
    int32_t (*is_defined)(aten_tensor *tensor, bool *is_defined);
    int32_t (*data)(aten_tensor *tensor, char **data);
    int32_t (*dtype)(aten_tensor *tensor, int32_t *dtype);
    int32_t (*rank)(aten_tensor *tensor, int64_t *rank);
    int32_t (*shape)(aten_tensor *tensor, const int64_t **shape);
    int32_t (*strides)(aten_tensor *tensor, const int64_t **strides);
    int32_t (*storage_offset)(aten_tensor *tensor, int64_t *elements);
    int32_t (*storage_bytes)(aten_tensor *tensor, int64_t *bytes);

    int32_t (*empty)(int64_t rank, const int64_t *shape, const int64_t *strides, int32_t dtype,
                     int32_t device, int32_t device_index, aten_tensor **result);
    int32_t (*reinterpret)(aten_tensor *tensor, int64_t rank, const int64_t *shape,
                           const int64_t *strides, int64_t offset, aten_tensor **result);
    int32_t (*clone)(aten_tensor *tensor, aten_tensor **result);
    int32_t (*share)(aten_tensor *tensor, aten_tensor **result);
    int32_t (*delete_tensor)(aten_tensor *tensor);
    void (*delete_box)(boxed *box);

    /* PyTorch's own fused kernels, past the dispatcher. They borrow their arguments. */
    int32_t (*forward)(aten_tensor *q, aten_tensor *k, aten_tensor *v, double dropout,
                       int32_t is_causal, aten_tensor **mask, double *scale, aten_tensor **out,
                       aten_tensor **lse);
    int32_t (*backward)(aten_tensor *d_out, aten_tensor *q, aten_tensor *k, aten_tensor *v,
                        aten_tensor *out, aten_tensor *lse, double dropout, int32_t is_causal,
                        aten_tensor **mask, double *scale, aten_tensor **d_q, aten_tensor **d_k,
                        aten_tensor **d_v);
} lowtri_aten;

/* Fills the table. `find` takes a symbol's name, and gives its address or zero. */
bool lowtri_find_aten(PyObject *find);

bool lowtri_aten_is_defined(aten_tensor *tensor);
/* As lowtri_outline does. Any type but a float of lowtri's is TYPE_OTHER. */
bool lowtri_aten_outline(aten_tensor *tensor, struct view *view);
int32_t lowtri_aten_threads(void);

#endif
