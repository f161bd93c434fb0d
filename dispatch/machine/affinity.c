#include "dispatch/machine/affinity.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/os/cpu.h"

enum {
    NO_CPU = -2,
    /* A wide call has narrow phases too, and moving every worker takes a system call each. */
    RUNS_BEFORE_ROAMING = 8,
    LEAST_ROAMING_CORES = 4, /* in a domain; in fewer, two processes would meet */
};

struct worker_affinity {
    int domain, domains_so_far;
    bool is_pinned;
    int cpu, avoided_core; /* what it was last pinned for */
};

struct affinity {
    const struct topology *topology;
    hwloc_cpuset_t spare_set;

    uint64_t mask_hash;
    struct cpu_list list; /* of that mask */
    enum placement placement;
    int caller_cpu;
    int pinned_runs;   /* left before the workers roam, unless a run fills every core again */
    struct cpu *order; /* of that list, for that placement and caller */
    int placed;        /* the workers below this are where that order puts them */
    struct worker_affinity workers[LOWTRI_MAX_THREADS];
    struct cpu room[]; /* for the list and the order */
};

struct affinity *lowtri_affinity_create(const struct topology *topology) {
    const size_t cpus = (size_t)topology->machine_cpu_count;
    struct affinity *affinity = calloc(1, sizeof *affinity + 2 * cpus * sizeof *affinity->room);
    if (!affinity) return NULL;
    affinity->topology = topology;
    affinity->mask_hash = lowtri_affinity_hash();
    affinity->list.cpus = affinity->room;
    affinity->order = affinity->room + cpus;
    affinity->caller_cpu = NO_CPU;
    affinity->spare_set = hwloc_bitmap_alloc();
    if (affinity->spare_set && lowtri_list_usable_cpus(topology, &affinity->list)) return affinity;
    lowtri_affinity_destroy(affinity);
    return NULL;
}

void lowtri_affinity_destroy(struct affinity *affinity) {
    hwloc_bitmap_free(affinity->spare_set);
    free(affinity);
}

void lowtri_forget_team(struct affinity *affinity) {
    memset(affinity->workers, 0, sizeof affinity->workers);
    affinity->caller_cpu = NO_CPU;
}

int lowtri_follow_caller(struct affinity *affinity) {
    const uint64_t hash = lowtri_affinity_hash();
    if (hash != affinity->mask_hash) {
        if (!lowtri_list_usable_cpus(affinity->topology, &affinity->list)) return 1;
        affinity->mask_hash = hash;
        lowtri_forget_team(affinity);
    }
    return affinity->list.cpu_count;
}

/* The kind of core is left to the scheduler: some CPUs have as many kinds as clock limits, and
 * every process would then crowd onto the same few cores. */
static bool may_roam(const struct cpu_list *list, const struct cpu *home, const struct cpu *cpu) {
    const bool has_small_domains = list->core_count < LEAST_ROAMING_CORES * list->domain_count;
    return (has_small_domains || cpu->domain == home->domain) && cpu->sibling == home->sibling;
}

/* Left to itself, Linux often wakes a thread on the core of its waker. Workers beyond the last CPU
 * must share a core in any case, and may run anywhere in the mask. */
static void pin(struct affinity *affinity, int worker, lowtri_thread thread) {
    const struct cpu_list *list = &affinity->list;
    const struct cpu *home = worker < list->cpu_count ? &affinity->order[worker] : NULL;
    const bool roams = home && !affinity->pinned_runs;
    const int number = home ? home->number : NO_CPU;
    const int avoided_core = roams ? affinity->order[0].core : NO_CPU;
    struct worker_affinity *known = &affinity->workers[worker];
    if (known->is_pinned && known->cpu == number && known->avoided_core == avoided_core) return;
    known->is_pinned = true;
    known->cpu = number;
    known->avoided_core = avoided_core;

    hwloc_bitmap_zero(affinity->spare_set);
    for (int i = 0; i < list->cpu_count; i++) {
        const struct cpu *cpu = &list->cpus[i];
        if (!home || cpu->number == number ||
            (roams && may_roam(list, home, cpu) && cpu->core != avoided_core))
            hwloc_bitmap_set(affinity->spare_set, (unsigned)cpu->number);
    }
    (void)hwloc_set_thread_cpubind(affinity->topology->hwloc, thread, affinity->spare_set, 0);
}

static void number_domain(struct affinity *affinity, int worker) {
    const int domain = affinity->order[worker % affinity->list.cpu_count].domain;
    int first = 0;
    while (affinity->order[first].domain != domain) first++;
    const int known = worker ? affinity->workers[worker - 1].domains_so_far : 0;
    affinity->workers[worker].domain = first == worker ? known : affinity->workers[first].domain;
    affinity->workers[worker].domains_so_far = known + (first == worker);
}

void lowtri_pin_team(struct affinity *affinity, enum placement placement,
                     const lowtri_thread *threads, int count) {
    const int caller_cpu = lowtri_current_cpu();
    const bool was_pinned = affinity->pinned_runs > 0;
    affinity->pinned_runs = count >= affinity->list.core_count ? RUNS_BEFORE_ROAMING
                                                               : affinity->pinned_runs - was_pinned;
    if (was_pinned != (affinity->pinned_runs > 0)) affinity->placed = 0;
    if (caller_cpu != affinity->caller_cpu || placement != affinity->placement) {
        lowtri_order_cpus(&affinity->list, placement, caller_cpu, affinity->order);
        affinity->caller_cpu = caller_cpu;
        affinity->placement = placement;
        affinity->placed = 0;
    }
    for (; affinity->placed < count; affinity->placed++) {
        number_domain(affinity, affinity->placed);
        if (affinity->placed > 0) pin(affinity, affinity->placed, threads[affinity->placed]);
    }
}

int lowtri_worker_domain(const struct affinity *affinity, int worker) {
    return affinity->workers[worker].domain;
}

int lowtri_team_domains(const struct affinity *affinity, int count) {
    return affinity->workers[count - 1].domains_so_far;
}
