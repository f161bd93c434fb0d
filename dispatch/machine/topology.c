#include "dispatch/machine/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dispatch/error.h"
#include "dispatch/os/quota.h"

static int load(hwloc_topology_t machine) {
    /* Without sysfs, hwloc's Linux reader prints a complaint. Its fallback counts CPUs quietly. */
    if (access("/sys/devices/system/cpu/cpu0/topology", R_OK) != 0)
        hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      "linux:cpu");
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING |
                                          HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    return hwloc_topology_load(machine);
}

/* hwloc numbers kinds from the slowest, unless it cannot rank them or tell them apart. */
static int kind_of(hwloc_topology_t machine, hwloc_obj_t pu) {
    const int kind = hwloc_cpukinds_get_by_cpuset(machine, pu->cpuset, 0);
    int efficiency = -1;
    if (kind >= 0)
        hwloc_cpukinds_get_info(machine, (unsigned)kind, NULL, &efficiency, NULL, NULL, 0);
    return efficiency < 0 ? 0 : hwloc_cpukinds_get_nr(machine, 0) - 1 - kind;
}

static hwloc_obj_t next_pu(hwloc_topology_t machine, hwloc_obj_t pu) {
    return hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, pu);
}

/* x86 and Arm name their facts differently, and hwloc may put them on any ancestor. */
static const char *fact(hwloc_obj_t object, const char *x86_name, const char *arm_name) {
    for (; object; object = object->parent) {
        const char *value = hwloc_obj_get_info_by_name(object, x86_name);
        if (!value) value = hwloc_obj_get_info_by_name(object, arm_name);
        if (value) return value;
    }
    return "unknown";
}

static int64_t cache_bytes(hwloc_topology_t machine, hwloc_obj_type_t level, hwloc_obj_t pu) {
    hwloc_obj_t cache = hwloc_get_ancestor_obj_by_type(machine, level, pu);
    return cache ? (int64_t)cache->attr->cache.size : 0;
}

static void describe_machine(hwloc_topology_t machine, struct topology *topology) {
    hwloc_obj_t pu = next_pu(machine, NULL);
    while (kind_of(machine, pu) != 0 && pu->next_cousin) pu = pu->next_cousin;

    const char *vendor = fact(pu, "CPUVendor", "CPUImplementer");
    (void)snprintf(topology->cpu_name, sizeof topology->cpu_name, "%s",
                   fact(pu, "CPUModel", "Architecture"));
    (void)snprintf(topology->cpu_model, sizeof topology->cpu_model, "%s %s %s", vendor,
                   fact(pu, "CPUFamilyNumber", "CPUArchitecture"),
                   fact(pu, "CPUModelNumber", "CPUPart"));
    topology->is_intel = strcmp(vendor, "GenuineIntel") == 0;
    const int kinds = hwloc_cpukinds_get_nr(machine, 0);
    topology->core_kinds = kinds > 1 ? kinds : 1;

    topology->l1_bytes = cache_bytes(machine, HWLOC_OBJ_L1CACHE, pu);
    topology->l2_bytes = cache_bytes(machine, HWLOC_OBJ_L2CACHE, pu);
    topology->l3_bytes = cache_bytes(machine, HWLOC_OBJ_L3CACHE, pu);
    hwloc_obj_t l2 = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_L2CACHE, pu);
    const int sharing =
        l2 ? hwloc_get_nbobjs_inside_cpuset_by_type(machine, l2->cpuset, HWLOC_OBJ_CORE) : 1;
    topology->cores_per_l2 = sharing > 1 ? sharing : 1;
}

static hwloc_obj_t domain_of(hwloc_obj_t object) {
    while (object->parent && object->type != HWLOC_OBJ_L3CACHE &&
           object->type != HWLOC_OBJ_PACKAGE && object->memory_arity == 0)
        object = object->parent;
    return object;
}

/* hwloc lists PUs in tree order, so those of one core or domain are neighbours. */
static void list_cpus(hwloc_topology_t machine, hwloc_const_cpuset_t usable,
                      struct topology *topology) {
    hwloc_obj_t last_core = NULL, last_domain = NULL;
    int sibling = 0;
    for (hwloc_obj_t pu = next_pu(machine, NULL); pu; pu = next_pu(machine, pu)) {
        if (!hwloc_bitmap_isset(usable, pu->os_index)) continue;
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, pu);
        hwloc_obj_t domain = domain_of(pu);
        sibling = core && core == last_core ? sibling + 1 : 0;
        topology->core_count += sibling == 0;
        topology->domain_count += domain != last_domain;
        last_core = core;
        last_domain = domain;

        struct cpu *cpu = &topology->cpus[topology->cpu_count++];
        *cpu = (struct cpu){.number = (int)pu->os_index,
                            .core = topology->core_count - 1,
                            .sibling = sibling,
                            .kind = kind_of(machine, pu),
                            .domain = topology->domain_count - 1};
        for (const struct cpu *earlier = topology->cpus; earlier < cpu; earlier++)
            cpu->rank += earlier->sibling == cpu->sibling && earlier->kind == cpu->kind &&
                         earlier->domain == cpu->domain;
    }
}

static bool find_usable_cpus(hwloc_topology_t machine, struct topology *topology) {
    hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(machine);
    hwloc_cpuset_t mask = hwloc_bitmap_alloc();
    if (!mask) return false;
    const int pu_count = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PU);
    if (pu_count > 0) topology->cpus = calloc((size_t)pu_count, sizeof *topology->cpus);
    if (topology->cpus && hwloc_get_cpubind(machine, mask, HWLOC_CPUBIND_THREAD) == 0)
        list_cpus(machine, mask, topology);
    if (topology->cpus && topology->cpu_count == 0) list_cpus(machine, allowed, topology);
    hwloc_bitmap_free(mask);
    return topology->cpu_count > 0;
}

lowtri_status lowtri_topology_detect(struct topology *topology, lowtri_error *error) {
    *topology = (struct topology){.quota = lowtri_cpu_quota("")};
    hwloc_topology_t machine = NULL;
    if (hwloc_topology_init(&machine) != 0)
        return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for the topology");
    const bool found = load(machine) == 0 && find_usable_cpus(machine, topology);
    const int cause = errno;
    if (found) describe_machine(machine, topology);
    hwloc_topology_destroy(machine);
    if (found) return LOWTRI_OK;
    lowtri_topology_free(topology);
    return lowtri_fail(error, cause == ENOMEM ? LOWTRI_OUT_OF_MEMORY : LOWTRI_UNSUPPORTED,
                       "hwloc could not read the topology: %s", strerror(cause));
}

void lowtri_topology_free(struct topology *topology) {
    free(topology->cpus);
    topology->cpus = NULL;
}

int lowtri_default_threads(const struct topology *topology) {
    return (int)fmax(1, fmin(fmin(topology->core_count, LOWTRI_MAX_THREADS), topology->quota));
}

struct preference {
    enum placement placement;
    int home_domain, domain_count;
};

static int compare_seats(const void *first, const void *second, void *argument) {
    const struct cpu *a = first, *b = second;
    const struct preference *preference = argument;
    if (a->sibling != b->sibling) return a->sibling - b->sibling;
    if (a->kind != b->kind) return a->kind - b->kind;
    const int count = preference->domain_count, shift = count - preference->home_domain;
    const int by_domain = (a->domain + shift) % count - (b->domain + shift) % count;
    const int by_rank = a->rank - b->rank;
    if (preference->placement == PLACEMENT_COMPACT) return by_domain ? by_domain : by_rank;
    return by_rank ? by_rank : by_domain;
}

static void swap(struct cpu *a, struct cpu *b) {
    const struct cpu kept = *a;
    *a = *b;
    *b = kept;
}

void lowtri_order_seats(const struct topology *topology, enum placement placement, int caller_cpu,
                        struct cpu *seats) {
    struct cpu caller = topology->cpus[0];
    for (int i = 0; i < topology->cpu_count; i++) {
        seats[i] = topology->cpus[i];
        if (seats[i].number == caller_cpu) caller = seats[i];
    }
    struct preference preference = {placement, caller.domain, topology->domain_count};
    qsort_r(seats, (size_t)topology->cpu_count, sizeof *seats, compare_seats, &preference);

    /* Swapping, not shifting, lets the other workers stay where they are when the caller moves. */
    struct cpu *first_of_core = seats, *own = seats;
    while (first_of_core->core != caller.core) first_of_core++;
    while (own->number != caller.number) own++;
    swap(own, first_of_core);
    swap(first_of_core, seats);
}
