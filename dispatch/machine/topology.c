#include "dispatch/machine/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/error.h"
#include "dispatch/machine/openmp_places.h"
#include "dispatch/os/cpu.h"

static int load(hwloc_topology_t machine) {
    const char *unusable = lowtri_unusable_hwloc_component();
    if (unusable)
        hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unusable);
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
                      struct cpu_list *list) {
    *list = (struct cpu_list){.cpus = list->cpus};
    hwloc_obj_t last_core = NULL, last_domain = NULL;
    int sibling = 0;
    for (hwloc_obj_t pu = next_pu(machine, NULL); pu; pu = next_pu(machine, pu)) {
        if (!hwloc_bitmap_isset(usable, pu->os_index)) continue;
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, pu);
        hwloc_obj_t domain = domain_of(pu);
        sibling = core && core == last_core ? sibling + 1 : 0;
        list->core_count += sibling == 0;
        list->domain_count += domain != last_domain;
        last_core = core;
        last_domain = domain;

        struct cpu *cpu = &list->cpus[list->cpu_count++];
        *cpu = (struct cpu){.number = (int)pu->os_index,
                            .core = list->core_count - 1,
                            .sibling = sibling,
                            .kind = kind_of(machine, pu),
                            .domain = list->domain_count - 1};
        for (const struct cpu *earlier = list->cpus; earlier < cpu; earlier++)
            cpu->rank += earlier->sibling == cpu->sibling && earlier->kind == cpu->kind &&
                         earlier->domain == cpu->domain;
    }
}

bool lowtri_list_usable_cpus(const struct topology *topology, struct cpu_list *list) {
    hwloc_topology_t machine = topology->hwloc;
    hwloc_cpuset_t mask = hwloc_bitmap_alloc();
    if (!mask) return false;
    const bool is_known = hwloc_get_cpubind(machine, mask, HWLOC_CPUBIND_THREAD) == 0;
    if (is_known) lowtri_undo_openmp_binding(mask);
    if (is_known) list_cpus(machine, mask, list);
    if (!is_known || list->cpu_count == 0)
        list_cpus(machine, hwloc_topology_get_allowed_cpuset(machine), list);
    hwloc_bitmap_free(mask);
    return list->cpu_count > 0;
}

static bool find_cpus(struct topology *topology) {
    topology->machine_cpu_count = hwloc_get_nbobjs_by_type(topology->hwloc, HWLOC_OBJ_PU);
    if (topology->machine_cpu_count <= 0) return false;
    topology->usable.cpus = calloc((size_t)topology->machine_cpu_count, sizeof(struct cpu));
    return topology->usable.cpus && lowtri_list_usable_cpus(topology, &topology->usable);
}

lowtri_status lowtri_topology_detect(struct topology *topology, lowtri_error *error) {
    *topology = (struct topology){.quota = lowtri_cpu_quota("")};
    if (hwloc_topology_init(&topology->hwloc) != 0)
        return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for the topology");
    if (load(topology->hwloc) == 0 && find_cpus(topology)) {
        describe_machine(topology->hwloc, topology);
        return LOWTRI_OK;
    }
    const int cause = errno;
    lowtri_topology_free(topology);
    return lowtri_fail(error, cause == ENOMEM ? LOWTRI_OUT_OF_MEMORY : LOWTRI_UNSUPPORTED,
                       "hwloc could not read the topology: %s", strerror(cause));
}

void lowtri_topology_free(struct topology *topology) {
    if (topology->hwloc) hwloc_topology_destroy(topology->hwloc);
    free(topology->usable.cpus);
    topology->hwloc = NULL;
    topology->usable.cpus = NULL;
}

int lowtri_threads_on(const struct topology *topology, int cores) {
    return (int)fmax(1, fmin(fmin(cores, LOWTRI_MAX_THREADS), topology->quota));
}
