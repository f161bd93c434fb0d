#include "dispatch/machine/openmp_places.h"

#include <stdbool.h>
#include <stdlib.h>

#include "dispatch/os/cpu.h"
#include "dispatch/os/environment.h"

struct runtime {
    int (*place_count)(void);
    int (*cpu_count)(int place);
    void (*list_cpus)(int place, int *cpus);
};

/* Asking starts LLVM's runtime, which is rude unless something has told it to bind. */
static bool find_runtime(struct runtime *runtime) {
    if (!lowtri_environment("OMP_PROC_BIND") && !lowtri_environment("OMP_PLACES") &&
        !lowtri_environment("GOMP_CPU_AFFINITY") && !lowtri_environment("KMP_AFFINITY"))
        return false;
    *runtime = (struct runtime){
        (int (*)(void))lowtri_openmp_function("omp_get_num_places"),
        (int (*)(int))lowtri_openmp_function("omp_get_place_num_procs"),
        (void (*)(int, int *))lowtri_openmp_function("omp_get_place_proc_ids"),
    };
    return runtime->place_count && runtime->cpu_count && runtime->list_cpus;
}

static void read_place(const struct runtime *runtime, int index, hwloc_cpuset_t place) {
    const int count = runtime->cpu_count(index);
    int *cpus = count > 0 ? calloc((size_t)count, sizeof *cpus) : NULL;
    hwloc_bitmap_zero(place);
    if (!cpus) return;
    runtime->list_cpus(index, cpus);
    for (int i = 0; i < count; i++) hwloc_bitmap_set(place, (unsigned)cpus[i]);
    free(cpus);
}

void lowtri_undo_openmp_binding(hwloc_cpuset_t mask) {
    struct runtime runtime;
    if (!find_runtime(&runtime)) return;
    hwloc_cpuset_t place = hwloc_bitmap_alloc(), all = hwloc_bitmap_alloc();
    bool is_bound = false;
    for (int i = 0; place && all && i < runtime.place_count(); i++) {
        read_place(&runtime, i, place);
        is_bound |= hwloc_bitmap_isequal(place, mask);
        hwloc_bitmap_or(all, all, place);
    }
    if (is_bound) hwloc_bitmap_or(mask, mask, all);
    hwloc_bitmap_free(place);
    hwloc_bitmap_free(all);
}
