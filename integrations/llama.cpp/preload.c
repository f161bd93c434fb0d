/* The way into a shared libggml-cpu: LD_PRELOAD. No ggml symbol is linked here, so the library is
 * inert in any other program that inherits the variable. */
#include <dlfcn.h>

#include "identity.h"

#define KERNEL_NAME "ggml_compute_forward_flash_attn_ext"
#define SOFTMAX_NAME "ggml_compute_forward_soft_max"

/* An older ggml in the same process passes up to seven pointers, and must get them all back. */
typedef void any_kernel(void *, void *, void *, void *, void *, void *, void *);
__attribute__((visibility("default"))) any_kernel lowtri_ggml_interposer __asm__(KERNEL_NAME);
__attribute__((visibility("default"))) any_kernel lowtri_ggml_softmax __asm__(SOFTMAX_NAME);

/* RTLD_NEXT would miss a backend that was opened with RTLD_LOCAL, so ask the caller's library. The
 * handle stays open, which keeps its addresses valid. */
static void *library_of(const void *caller) {
    Dl_info place;
    void *library =
        dladdr(caller, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return library ? library : RTLD_NEXT;
}

static bool find_host(const void *caller, struct ggml_host *host, lowtri_error *error) {
    void *library = library_of(caller);
    *host = (struct ggml_host){dlsym(library, KERNEL_NAME), dlsym(library, "ggml_barrier"),
                               dlsym(library, "ggml_type_name")};
    const struct ggml_identity identity = {dlsym(library, "ggml_version"),
                                           dlsym(library, "ggml_commit"),
                                           dlsym(library, "ggml_op_name")};
    return lowtri_ggml_is_expected(host, identity, error);
}

void lowtri_ggml_interposer(void *params, void *node, void *third, void *fourth, void *fifth,
                            void *sixth, void *seventh) {
    const void *caller = __builtin_return_address(0);
    struct engine *engine = lowtri_ggml_engine(caller, find_host);
    if (engine && engine->context) {
        lowtri_ggml_forward(engine, params, node);
        return;
    }
    any_kernel *original =
        engine ? (void *)engine->host.flash_attention : dlsym(library_of(caller), KERNEL_NAME);
    original(params, node, third, fourth, fifth, sixth, seventh);
}

struct softmax_site {
    const void *caller;
    any_kernel *original;
    bool is_expected; /* another ggml's nodes cannot be read */
};

static struct softmax_site find_softmax(const void *caller) {
    struct ggml_host host;
    lowtri_error unused;
    return (struct softmax_site){caller, dlsym(library_of(caller), SOFTMAX_NAME),
                                 find_host(caller, &host, &unused)};
}

void lowtri_ggml_softmax(void *params, void *node, void *third, void *fourth, void *fifth,
                         void *sixth, void *seventh) {
    static _Thread_local struct softmax_site last;
    const void *caller = __builtin_return_address(0);
    if (last.caller != caller) last = find_softmax(caller);
    if (last.is_expected) lowtri_ggml_watch_softmax(params, node);
    last.original(params, node, third, fourth, fifth, sixth, seventh);
}
