/* The way into a shared libggml-cpu: LD_PRELOAD. No ggml symbol is linked here, so the library is
 * inert in any other program that inherits the variable. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "host.h"

/* RTLD_NEXT would miss a backend that was opened with RTLD_LOCAL, so ask the caller's library. The
 * handle stays open, which keeps these pointers valid. */
static struct ggml_host find_host(const void *caller) {
    Dl_info place;
    void *library =
        dladdr(caller, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library) library = RTLD_NEXT;
    return (struct ggml_host){
        .flash_attention = dlsym(library, "ggml_compute_forward_flash_attn_ext"),
        .barrier = dlsym(library, "ggml_barrier"),
        .version = dlsym(library, "ggml_version"),
        .commit = dlsym(library, "ggml_commit"),
        .op_name = dlsym(library, "ggml_op_name"),
    };
}

__attribute__((visibility("default"))) void
ggml_compute_forward_flash_attn_ext(const struct ggml_compute_params *params,
                                    struct ggml_tensor *node) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct ggml_host host;
    static atomic_bool found;
    if (!atomic_load(&found)) {
        pthread_mutex_lock(&lock);
        if (!atomic_load(&found)) host = find_host(__builtin_return_address(0));
        atomic_store(&found, true);
        pthread_mutex_unlock(&lock);
    }
    lowtri_ggml_forward(&host, params, node);
}
