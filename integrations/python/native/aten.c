#include "aten.h"

#include <string.h>

struct aten lowtri_aten;

#define FLASH "aoti_torch_cpu__scaled_dot_product_flash_attention_for_cpu"
#define NEEDED(member, name) \
    { offsetof(struct aten, member), name, true }
#define OPTIONAL(member, name) \
    { offsetof(struct aten, member), name, false }

/* A later row for the same member takes its place, if that symbol exists. */
static const struct symbol {
    size_t offset;
    const char *name;
    bool is_needed;
} symbols[] = {
    NEEDED(open_library, "aoti_torch_library_init_impl"),
    NEEDED(add_kernel, "aoti_torch_library_impl"),
    NEEDED(close_library, "aoti_torch_delete_library_object"),
    NEEDED(call, "aoti_torch_call_dispatcher"),
    NEEDED(check, "aoti_torch_check"),
    OPTIONAL(last_error, "torch_exception_get_what_without_backtrace"),
    NEEDED(grad_is_enabled, "aoti_torch_grad_mode_is_enabled"),
    NEEDED(thread_count, "torch_get_num_threads"),
    NEEDED(cpu, "aoti_torch_device_type_cpu"),
    NEEDED(float32, "aoti_torch_dtype_float32"),
    NEEDED(float16, "aoti_torch_dtype_float16"),
    NEEDED(bfloat16, "aoti_torch_dtype_bfloat16"),
    NEEDED(is_defined, "aoti_torch_is_defined"),
    NEEDED(data, "aoti_torch_get_data_ptr"),
    NEEDED(dtype, "aoti_torch_get_dtype"),
    NEEDED(rank, "aoti_torch_get_dim"),
    NEEDED(shape, "aoti_torch_get_sizes"),
    NEEDED(strides, "aoti_torch_get_strides"),
    NEEDED(storage_offset, "aoti_torch_get_storage_offset"),
    NEEDED(storage_bytes, "aoti_torch_get_storage_size"),
    NEEDED(empty, "aoti_torch_empty_strided"),
    NEEDED(reinterpret, "aoti_torch__reinterpret_tensor"),
    NEEDED(clone, "aoti_torch_clone"),
    NEEDED(share, "aoti_torch_new_tensor_handle"),
    NEEDED(delete_tensor, "aoti_torch_delete_tensor_object"),
    NEEDED(delete_box, "_ZdlPv"), /* operator delete, until 2.13 gave it a function */
    OPTIONAL(delete_box, "torch_delete_stable_ivalue"),
    NEEDED(forward, FLASH),
    NEEDED(backward, FLASH "_backward"),
    {0},
};

bool lowtri_find_aten(PyObject *find) {
    for (const struct symbol *symbol = symbols; symbol->name; symbol++) {
        PyObject *number = PyObject_CallFunction(find, "s", symbol->name);
        void *address = number ? PyLong_AsVoidPtr(number) : NULL;
        Py_XDECREF(number);
        if (address)
            memcpy((char *)&lowtri_aten + symbol->offset, (void *)&address, sizeof address);
        else if (symbol->is_needed && !PyErr_Occurred())
            PyErr_Format(PyExc_RuntimeError, "activate() needs %s, which this PyTorch lacks",
                         symbol->name);
        if (PyErr_Occurred()) return false;
    }
    return true;
}

bool lowtri_aten_is_defined(aten_tensor *tensor) {
    bool is_defined = false;
    return tensor && lowtri_aten.is_defined(tensor, &is_defined) == 0 && is_defined;
}

bool lowtri_aten_outline(aten_tensor *tensor, struct view *view) {
    const struct aten *aten = &lowtri_aten;
    char *data;
    int32_t dtype;
    int64_t rank;
    const int64_t *shape, *strides;
    if (!lowtri_aten_is_defined(tensor) || aten->data(tensor, &data) ||
        aten->dtype(tensor, &dtype) || aten->rank(tensor, &rank) || aten->shape(tensor, &shape) ||
        aten->strides(tensor, &strides))
        return false;
    const int type = dtype == aten->float32()    ? LOWTRI_F32
                     : dtype == aten->float16()  ? LOWTRI_F16
                     : dtype == aten->bfloat16() ? LOWTRI_BF16
                                                 : TYPE_OTHER;
    *view = lowtri_tensor_view(data, type, type == LOWTRI_F32 ? 4 : 2, (int)rank, shape, strides);
    return true;
}

int32_t lowtri_aten_threads(void) {
    uint32_t count = 1;
    lowtri_aten.thread_count(&count);
    return (int32_t)count;
}
