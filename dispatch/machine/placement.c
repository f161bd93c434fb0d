#include "dispatch/machine/placement.h"

struct preference {
    enum placement placement;
    int home_domain, domain_count;
};

static bool comes_before(const struct cpu *a, const struct cpu *b, struct preference preference) {
    if (a->sibling != b->sibling) return a->sibling < b->sibling;
    if (a->kind != b->kind) return a->kind < b->kind;
    const int count = preference.domain_count, shift = count - preference.home_domain;
    const int by_domain = (a->domain + shift) % count - (b->domain + shift) % count;
    const int by_rank = a->rank - b->rank;
    if (preference.placement == PLACEMENT_COMPACT) return (by_domain ? by_domain : by_rank) < 0;
    return (by_rank ? by_rank : by_domain) < 0;
}

static void swap(struct cpu *a, struct cpu *b) {
    const struct cpu kept = *a;
    *a = *b;
    *b = kept;
}

/* Shell's sort, since qsort passes no argument to its comparison, and may allocate. */
static void sort(struct cpu *cpus, int count, struct preference preference) {
    for (int gap = count; gap > 1;) {
        gap = (gap + 2) / 3;
        for (int next = gap; next < count; next++) {
            for (int i = next; i >= gap && comes_before(&cpus[i], &cpus[i - gap], preference);
                 i -= gap)
                swap(&cpus[i], &cpus[i - gap]);
        }
    }
}

void lowtri_order_cpus(const struct cpu_list *list, enum placement placement, int caller_cpu,
                       struct cpu *order) {
    struct cpu caller = list->cpus[0];
    for (int i = 0; i < list->cpu_count; i++) {
        order[i] = list->cpus[i];
        if (order[i].number == caller_cpu) caller = order[i];
    }
    sort(order, list->cpu_count, (struct preference){placement, caller.domain, list->domain_count});

    /* Swapping, not shifting, lets the other workers stay where they are when the caller moves. */
    struct cpu *first_of_core = order, *own = order;
    while (first_of_core->core != caller.core) first_of_core++;
    while (own->number != caller.number) own++;
    swap(own, first_of_core);
    swap(first_of_core, order);
}
