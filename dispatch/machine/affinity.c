#include "dispatch/machine/affinity.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* Room for the most CPUs that Linux can be built for. */
enum { MASK_CPUS = 8192, NO_CPU = -2 };

struct place {
    int domain, domains_so_far;
    bool is_pinned;
    int cpu, avoided_core; /* what it was last pinned for */
};

struct seating {
    const struct topology *topology;
    bool pins_to_one_cpu;
    enum placement placement;
    int caller_cpu;
    int seated; /* workers below this are in place for that placement and caller */
    struct place places[LOWTRI_MAX_THREADS];
    struct cpu seats[];
};

struct seating *lowtri_seating_create(const struct topology *topology, int usual_threads) {
    struct seating *seating =
        calloc(1, sizeof *seating + (size_t)topology->cpu_count * sizeof *seating->seats);
    if (!seating) return NULL;
    seating->topology = topology;
    seating->pins_to_one_cpu = usual_threads >= topology->core_count;
    seating->caller_cpu = NO_CPU;
    return seating;
}

void lowtri_seating_destroy(struct seating *seating) {
    free(seating);
}

void lowtri_seating_reset(struct seating *seating) {
    memset(seating->places, 0, sizeof seating->places);
    seating->caller_cpu = NO_CPU;
}

/* The kind of core is left to Linux: some CPUs have as many kinds as clock limits, and every
 * process would then crowd onto the same few cores. */
static bool may_roam(const struct cpu *seat, const struct cpu *cpu) {
    return cpu->domain == seat->domain && cpu->sibling == seat->sibling;
}

/* Left to itself, Linux often wakes a thread on the core of its waker. Workers beyond the last seat
 * must share a core in any case, and may run anywhere. */
static void pin(struct seating *seating, int worker, pthread_t thread) {
    const struct topology *topology = seating->topology;
    const struct cpu *seat = worker < topology->cpu_count ? &seating->seats[worker] : NULL;
    const bool roams = seat && !seating->pins_to_one_cpu;
    const int number = seat ? seat->number : NO_CPU;
    const int avoided_core = roams ? seating->seats[0].core : NO_CPU;
    struct place *place = &seating->places[worker];
    if (place->is_pinned && place->cpu == number && place->avoided_core == avoided_core) return;
    place->is_pinned = true;
    place->cpu = number;
    place->avoided_core = avoided_core;

    cpu_set_t mask[MASK_CPUS / CPU_SETSIZE];
    CPU_ZERO_S(sizeof mask, mask);
    for (int i = 0; i < topology->cpu_count; i++) {
        const struct cpu *cpu = &topology->cpus[i];
        if (!seat || cpu->number == number ||
            (roams && may_roam(seat, cpu) && cpu->core != avoided_core))
            CPU_SET_S((size_t)cpu->number, sizeof mask, mask);
    }
    (void)pthread_setaffinity_np(thread, sizeof mask, mask);
}

static void number_domain(struct seating *seating, int worker) {
    const int domain = seating->seats[worker % seating->topology->cpu_count].domain;
    int first = 0;
    while (seating->seats[first].domain != domain) first++;
    const int known = worker ? seating->places[worker - 1].domains_so_far : 0;
    seating->places[worker].domain = first == worker ? known : seating->places[first].domain;
    seating->places[worker].domains_so_far = known + (first == worker);
}

void lowtri_seat_team(struct seating *seating, enum placement placement, const pthread_t *threads,
                      int count) {
    const int caller_cpu = sched_getcpu();
    if (caller_cpu != seating->caller_cpu || placement != seating->placement) {
        lowtri_order_seats(seating->topology, placement, caller_cpu, seating->seats);
        seating->caller_cpu = caller_cpu;
        seating->placement = placement;
        seating->seated = 0;
    }
    for (; seating->seated < count; seating->seated++) {
        number_domain(seating, seating->seated);
        if (seating->seated > 0) pin(seating, seating->seated, threads[seating->seated]);
    }
}

int lowtri_worker_domain(const struct seating *seating, int worker) {
    return seating->places[worker].domain;
}

int lowtri_team_domains(const struct seating *seating, int count) {
    return seating->places[count - 1].domains_so_far;
}
