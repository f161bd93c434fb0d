#include "openmp.h"

#include <stdatomic.h>

/* GOMP_parallel: what gcc makes of `#pragma omp parallel`. LLVM and Intel provide it too. */
typedef void openmp_parallel(void (*member)(void *), void *shared, unsigned threads,
                             unsigned flags);

static openmp_parallel *parallel;

PyObject *lowtri_use_openmp(PyObject *Py_UNUSED(module), PyObject *address) {
    parallel = (openmp_parallel *)PyLong_AsVoidPtr(address);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

struct loop {
    _Atomic int64_t next;
    int64_t count;
    lowtri_body *body;
    void *work;
};

/* Indices are claimed, not dealt out, because the runtime may grant fewer threads than asked. */
static void run_member(void *shared) {
    struct loop *loop = shared;
    for (int64_t index = loop->next++; index < loop->count; index = loop->next++)
        loop->body(loop->work, index);
}

static void parallel_for(void *host, int64_t count, lowtri_body *body, void *work) {
    const unsigned *team_size = host;
    struct loop loop = {.count = count, .body = body, .work = work};
    /* The whole team or none of it: libgomp ends the threads that a smaller team leaves out. */
    if (count > 1)
        parallel(run_member, &loop, *team_size, 0);
    else
        run_member(&loop);
}

lowtri_status lowtri_attend_without_gil(lowtri_context *context, const lowtri_attention *call,
                                        const lowtri_gradients *gradients, bool on_openmp,
                                        lowtri_error *error) {
    unsigned team_size = (unsigned)call->threads;
    const lowtri_runner runner = {
        .size = sizeof runner,
        .parallel_for = parallel_for,
        .host = &team_size,
        .threads = call->threads,
    };
    PyThreadState *thread = PyEval_SaveThread();
    lowtri_status status;
    if (on_openmp && parallel)
        status = gradients ? lowtri_backward_on(context, call, gradients, &runner, error)
                           : lowtri_attend_on(context, call, &runner, error);
    else
        status = gradients ? lowtri_backward(context, call, gradients, error)
                           : lowtri_attend(context, call, error);
    PyEval_RestoreThread(thread);
    return status;
}
