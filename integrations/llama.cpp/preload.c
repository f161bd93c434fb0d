/* The way into a shared libggml-cpu: LD_PRELOAD. No ggml symbol is linked here, so the library is
 * inert in any other program that inherits the variable. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "hook/engine.h"

#define ATTENTION_NAME "ggml_compute_forward_flash_attn_ext"
#define SOFTMAX_NAME "ggml_compute_forward_soft_max"

/* An older ggml in the same process passes up to seven pointers, and must get them all back. */
typedef void any_kernel(void *, void *, void *, void *, void *, void *, void *);
__attribute__((visibility("default"))) any_kernel lowtri_ggml_attention __asm__(ATTENTION_NAME);
__attribute__((visibility("default"))) any_kernel lowtri_ggml_softmax __asm__(SOFTMAX_NAME);

enum kernel { ATTENTION, SOFTMAX };
enum { MOST_SITES = 128 };

/* A place from which some ggml calls one of the two kernels. */
struct site {
    const void *caller;
    enum kernel kernel;
    any_kernel *original;
    struct engine *engine; /* NULL for another ggml than the one expected */
};

static struct site sites[MOST_SITES];
static struct engine engines[MOST_SITES];
static atomic_int site_count, engine_count;

/* RTLD_NEXT would miss a backend that was opened with RTLD_LOCAL, so ask the caller's library. The
 * handle stays open, which keeps its addresses valid. */
static void *library_of(const void *caller) {
    Dl_info place;
    void *library =
        dladdr(caller, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return library ? library : RTLD_NEXT;
}

static const char *ask(void *library, const char *function) {
    const char *(*answer)(void) = dlsym(library, function);
    return answer ? answer() : "unknown";
}

/* ggml abbreviates its commit, and may append "-dirty" to it or "-dev" to its version. */
static bool is_expected(const char *version, const char *commit) {
    const size_t version_length = strcspn(version, "-"), commit_length = strcspn(commit, "-");
    return version_length == strlen(LOWTRI_GGML_VERSION) &&
           strncmp(version, LOWTRI_GGML_VERSION, version_length) == 0 && commit_length > 0 &&
           strncmp(commit, LOWTRI_GGML_COMMIT, commit_length) == 0;
}

/* The structs that ggml passes are private, and change while its API version stays put. */
static bool find_host(void *library, struct ggml_host *host) {
    *host = (struct ggml_host){.flash_attention = dlsym(library, ATTENTION_NAME),
                               .barrier = dlsym(library, "ggml_barrier"),
                               .set_counter = dlsym(library, "ggml_threadpool_chunk_set"),
                               .add_to_counter = dlsym(library, "ggml_threadpool_chunk_add"),
                               .lock = dlsym(library, "ggml_critical_section_start"),
                               .unlock = dlsym(library, "ggml_critical_section_end"),
                               .type_name = dlsym(library, "ggml_type_name")};
    const char *(*op_name)(enum ggml_op) = dlsym(library, "ggml_op_name");
    return host->barrier && host->set_counter && host->add_to_counter && host->lock &&
           host->unlock && host->type_name && op_name &&
           is_expected(ask(library, "ggml_version"), ask(library, "ggml_commit")) &&
           strcmp(op_name(GGML_OP_FLASH_ATTN_EXT), "FLASH_ATTN_EXT") == 0;
}

static struct engine *engine_for(const struct ggml_host *host) {
    const int count = atomic_load(&engine_count);
    for (int i = 0; i < count; i++)
        if (engines[i].host.flash_attention == host->flash_attention) return &engines[i];
    engines[count].host = *host;
    return &engines[atomic_fetch_add(&engine_count, 1)];
}

/* With too many sites, it remembers no more, and leaves their calls to ggml. */
static struct site add_site(const void *caller, enum kernel kernel) {
    void *library = library_of(caller);
    struct site site = {caller, kernel,
                        dlsym(library, kernel == ATTENTION ? ATTENTION_NAME : SOFTMAX_NAME), NULL};
    if (atomic_load(&site_count) == MOST_SITES) return site;
    struct ggml_host host;
    if (find_host(library, &host))
        site.engine = engine_for(&host);
    else if (kernel == ATTENTION)
        (void)fprintf(stderr,
                      "lowtri: not engaged: it was built against ggml %s (commit %.9s), but this "
                      "is ggml %s (commit %s)\n",
                      LOWTRI_GGML_VERSION, LOWTRI_GGML_COMMIT, ask(library, "ggml_version"),
                      ask(library, "ggml_commit"));
    sites[atomic_load(&site_count)] = site;
    atomic_fetch_add(&site_count, 1);
    return site;
}

static const struct site *known_site(const void *caller, enum kernel kernel) {
    for (int i = 0, count = atomic_load(&site_count); i < count; i++)
        if (sites[i].caller == caller && sites[i].kernel == kernel) return &sites[i];
    return NULL;
}

static struct site site_of(const void *caller, enum kernel kernel) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const struct site *known = known_site(caller, kernel);
    if (known) return *known;
    pthread_mutex_lock(&lock);
    known = known_site(caller, kernel);
    const struct site site = known ? *known : add_site(caller, kernel);
    pthread_mutex_unlock(&lock);
    return site;
}

void lowtri_ggml_attention(void *params, void *node, void *third, void *fourth, void *fifth,
                           void *sixth, void *seventh) {
    const struct site site = site_of(__builtin_return_address(0), ATTENTION);
    if (site.engine)
        lowtri_ggml_forward(site.engine, params, node);
    else
        site.original(params, node, third, fourth, fifth, sixth, seventh);
}

void lowtri_ggml_softmax(void *params, void *node, void *third, void *fourth, void *fifth,
                         void *sixth, void *seventh) {
    const struct site site = site_of(__builtin_return_address(0), SOFTMAX);
    if (site.engine) lowtri_ggml_watch_softmax(site.engine, params, node);
    site.original(params, node, third, fourth, fifth, sixth, seventh);
}

__attribute__((destructor)) static void report(void) {
    for (int i = 0; i < atomic_load(&engine_count); i++) lowtri_ggml_report(&engines[i]);
}
