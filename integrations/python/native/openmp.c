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
    if (count > 1 && parallel)
        parallel(run_member, &loop, *team_size, 0);
    else
        run_member(&loop);
}

void lowtri_run_on_openmp(int32_t threads, int64_t count, lowtri_body *body, void *work) {
    parallel_for(&(unsigned){(unsigned)threads}, count, body, work);
}

static lowtri_runner runner_of(unsigned *team_size) {
    return (lowtri_runner){sizeof(lowtri_runner), parallel_for, team_size, *team_size};
}

lowtri_status lowtri_append_on_openmp(const lowtri_context *context, const lowtri_append *call,
                                      int64_t threads, lowtri_error *error) {
    if (!parallel || threads < 1) return lowtri_cache_append(context, call, error);
    const lowtri_runner runner = runner_of(&(unsigned){(unsigned)threads});
    return lowtri_cache_append_on(context, call, &runner, error);
}

static lowtri_status attend_on_pool(lowtri_context *context, const lowtri_attention *call,
                                    const lowtri_gradients *gradients, lowtri_error *error) {
    return gradients ? lowtri_backward(context, call, gradients, error)
                     : lowtri_attend(context, call, error);
}

lowtri_status lowtri_attend_on_openmp(lowtri_context *context, const lowtri_attention *call,
                                      const lowtri_gradients *gradients, lowtri_error *error) {
    if (!parallel) return attend_on_pool(context, call, gradients, error);
    unsigned team_size = (unsigned)call->threads;
    const lowtri_runner runner = runner_of(&team_size);
    return gradients ? lowtri_backward_on(context, call, gradients, &runner, error)
                     : lowtri_attend_on(context, call, &runner, error);
}

lowtri_status lowtri_attend_without_gil(lowtri_context *context, const lowtri_attention *call,
                                        const lowtri_gradients *gradients, bool on_openmp,
                                        lowtri_error *error) {
    PyThreadState *thread = PyEval_SaveThread();
    const lowtri_status status =
        (on_openmp ? lowtri_attend_on_openmp : attend_on_pool)(context, call, gradients, error);
    PyEval_RestoreThread(thread);
    return status;
}
