#include "dispatch/os/tool_system.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The number after `label` at the start of a line, or infinity. */
static double number_in_file(const char *path, const char *label) {
    double number = INFINITY;
    char line[128], *end = NULL;
    FILE *file = fopen(path, "re");
    if (!file) return number;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0) continue;
        const double value = strtod(line + strlen(label), &end);
        if (end != line + strlen(label)) number = value;
        break;
    }
    (void)fclose(file);
    return number;
}

double lowtri_available_bytes(void) {
    const double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    const double unused = 1024 * number_in_file("/proc/meminfo", "MemAvailable:");
    const double container =
        fmin(number_in_file("/sys/fs/cgroup/memory.max", ""),
             number_in_file("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""));
    const double address_space = number_in_file("/proc/self/limits", "Max address space");
    return fmin(fmin(installed, unused), fmin(container, address_space));
}
